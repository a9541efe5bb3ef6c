"""How a model reads labelled samples when it is validated."""

from collections.abc import Sequence
from itertools import chain
from pathlib import Path

from formula_kit.dataset import Sample
from formula_kit.model.model import Model, load_model, reply_budget
from formula_kit.predict import Decoding, predict_samples
from formula_kit.train.cluster import Cluster
from formula_kit.train.settings import Runtime


def load_for_validation(
    checkpoint: str | Path, runtime: Runtime, *, prompt: str | None = None, max_tiles: int | None = None
) -> Model:
    """The checkpoint with its weights rounded as `predict` and `export` round them."""
    return load_model(
        checkpoint, prompt=prompt, max_tiles=max_tiles, device=runtime.device, precision=runtime.precision
    )


def greedy_answers(model: Model, samples: Sequence[Sample], cluster: Cluster | None = None) -> dict[str, str]:
    """Each sample's answer by its id, with plain greedy decoding and room for twice the longest label.

    The processes of a `cluster` all call it, and share the work.
    """
    cluster = cluster or Cluster()
    longest = max(len(model.encode_answer(sample.latex or "")) for sample in samples)
    settings = Decoding(mode="greedy", max_new_tokens=reply_budget(longest))
    own = predict_samples(model, samples[cluster.rank :: cluster.size], settings)
    found = dict(chain(*cluster.gather([(prediction.id, prediction.latex) for prediction in own])))
    # An untrained model may reply with a NUL, for which the report would refuse the file.
    return {sample.id: found[sample.id].replace("\0", "\ufffd") for sample in samples}
