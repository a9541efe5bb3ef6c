"""The examples of a pass. Each depends on the seed and its position alone, which is what lets a pass resume exactly."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from PIL import Image

from formula_kit.augment import degrade
from formula_kit.dataset import Sample
from formula_kit.images import load_image
from formula_kit.model.model import Model
from formula_kit.train.job import Job, derive_seed
from formula_kit.train.settings import Pass


@dataclass(frozen=True)
class Example:
    position: int
    """In the pass, counted over all its epochs."""
    sample: Sample
    image: Image.Image
    """As the network sees it: degraded, if the pass degrades."""
    answer: list[int]
    length: int
    """In tokens, with the request."""


class Draws:
    """Each epoch draws every sample once, in an order of its own. Threads may share it."""

    def __init__(self, model: Model, job: Job, settings: Pass) -> None:
        self._model, self._samples = model, job.samples
        self._degradation = job.degradation if settings.degrade else None
        self._seed = seed = derive_seed(job.seed, settings.name)
        self._order = lru_cache(4)(lambda epoch: np.random.default_rng([seed, epoch]).permutation(len(job.samples)))
        # The first call of each sets its tokenizer's options, which must not happen while other threads use it.
        model.encode_answer("")
        model.encode([Image.new("RGB", (8, 8))])

    def sample(self, position: int) -> Sample:
        epoch, place = divmod(position, len(self._samples))
        return self._samples[int(self._order(epoch)[place])]

    def example(self, position: int) -> Example:
        sample = self.sample(position)
        assert sample.image is not None and sample.latex is not None
        if self._degradation:
            image = degrade(sample.image, self._degradation, (self._seed, position)).image
        else:
            image = load_image(sample.image)
        answer = self._model.encode_answer(sample.latex)
        return Example(position, sample, image, answer, self._model.request_length(image.size) + len(answer))
