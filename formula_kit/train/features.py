"""Keep what frozen parts make of an image, so that a later epoch needn't compute it again."""

from collections.abc import Hashable
from typing import Any

import torch
from torch import Tensor

from formula_kit.model.hardware import to_device
from formula_kit.model.parts import projector
from formula_kit.train.batches import MicroBatch
from formula_kit.train.forward import image_features, is_separable
from formula_kit.train.job import Job
from formula_kit.train.settings import Pass


class FeatureCache:
    """The output of the vision tower, or of its projector if that is frozen too, in main memory.

    Once full it stays as it is: epochs are shuffled, so no image is likelier to come back than one that it holds.
    """

    def __init__(self, network: Any, *, projected: bool, capacity: int) -> None:
        self._network, self._holds_projected = network, projected
        self._held: dict[Hashable, Tensor] = {}
        self.free_bytes = capacity

    def projected(self, batch: MicroBatch) -> Tensor:
        """The projector's output for the micro-batch: tiles × tokens × width."""
        images = zip(batch.examples, batch.pictures["pixel_values"].split(batch.tiles), strict=True)
        features = torch.cat([self._features(example.sample.image, tiles) for example, tiles in images])
        return features if self._holds_projected else projector(self._network)(features)

    def _features(self, key: Hashable, tiles: Tensor) -> Tensor:
        device = self._network.device
        if key in self._held:
            return to_device(self._held[key], device)
        # Alone, an image rounds the same way in every batch, so a run that resumes with an empty cache repeats itself.
        with torch.no_grad():
            made = image_features(self._network, {"pixel_values": to_device(tiles, device)})
        features = made.projected if self._holds_projected else made.unprojected
        if features.nbytes <= self.free_bytes:
            # The host never reads the copy, and CUDA finishes it before any later one in the other direction.
            self._held[key] = features.to("cpu", non_blocking=device.type == "cuda")
            self.free_bytes -= features.nbytes
        return features


def feature_cache(network: Any, job: Job, settings: Pass) -> FeatureCache | None:
    """A cache, if the pass shows the same pixels to the same frozen tower more than once."""
    recurs = settings.sample_count(len(job.samples)) > len({sample.image for sample in job.samples})
    if (job.degradation and settings.degrade) or "vision" in settings.parts or not recurs:
        return None
    if not is_separable(network) or not job.runtime.feature_cache_mb:
        return None
    if any(rate for key, rate in network.config.vision_config.to_dict().items() if "dropout" in key):
        return None
    capacity = job.runtime.feature_cache_mb * 10**6 // job.cluster.size
    return FeatureCache(network, projected="projector" not in settings.parts, capacity=capacity)
