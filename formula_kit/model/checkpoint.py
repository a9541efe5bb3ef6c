"""What a model's name stands for on disk, and the prompt that is saved with a checkpoint. Needs no PyTorch."""

import json
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, NamedTuple

from formula_kit.errors import FormulaKitError
from formula_kit.files import write_json
from formula_kit.model import hub

NANO = Path(__file__).with_name("nano")
PROMPT_FILE = "formula_kit.json"
CONFIG, ADAPTER_CONFIG = "config.json", "adapter_config.json"
SWIFT_ARGUMENTS = "args.json"
"""Where ms-swift records the model that it trained."""
FORMAT = 1

# A run's folder.
SUMMARY_FILE = "summary.json"
CHECKPOINTS, ADAPTERS = "checkpoints", "adapters"
BEST = "best"
"""A run's link to its best checkpoint."""

MAX_STACKED = 32
"""How deep adapters may name adapters as their base. It only stops a cycle."""


@dataclass(frozen=True)
class Location:
    """A model: a checkpoint, and the adapters to merge into it."""

    checkpoint: str
    """A folder or a hub id."""
    adapters: tuple[Path, ...] = ()
    """In the order of merging."""
    run: Path | None = None
    stage: str | None = None
    """With `run`, the stage that this model is."""

    @property
    def folders(self) -> list[Path]:
        """The local folders that the model is read from."""
        return [folder for folder in (Path(self.checkpoint), *self.adapters) if folder.is_dir()]

    @property
    def has_outside_adapter(self) -> bool:
        """Whether it was trained on after its checkpoint by another tool, whose prompt is unknown."""
        return bool(self.adapters) and self.run is None


def find_model(model: str | Path) -> Location:
    """Resolve a model's name without the network.

    It may be `nano`, a hub id, a checkpoint folder, `RUN`, `RUN:STAGE`, a LoRA adapter's folder, or `BASE+ADAPTER`.
    """
    return _find(model, 0)


def fetch_model(model: str | Path, *, weights: bool = True) -> Location:
    """Like `find_model`, but the checkpoint is a folder: one on a hub is downloaded, whole or without its `weights`."""
    where = find_model(model)
    if Path(where.checkpoint).is_dir():
        return where
    return replace(where, checkpoint=str(hub.fetch(where.checkpoint, weights=weights)))


def absolute_name(model: str, folder: Path) -> str:
    """The name with its paths made absolute, taking them as relative to `folder`. Any other name stays as it is."""
    if stacked := _split_adapter(model, folder):
        return f"{absolute_name(stacked[0], folder)}+{stacked[1].resolve()}"
    path, stage = split_stage(folder / Path(model).expanduser())
    if model == "nano" or not path.exists():
        return model
    return str(path.resolve()) + (f":{stage}" if stage else "")


def split_stage(model: str | Path) -> tuple[Path, str | None]:
    """The folder and the stage of `RUN:STAGE`. A path that exists has no stage, whatever its name holds."""
    path = Path(model).expanduser()
    run, colon, stage = str(path).rpartition(":")
    return (Path(run), stage) if colon and run and Path(run).is_dir() and not path.exists() else (path, None)


def is_run(folder: Path) -> bool:
    """Whether a run has scored a stage in this folder."""
    return (folder / SUMMARY_FILE).is_file() and (folder / CHECKPOINTS).is_dir()


def has_checkpoint(folder: Path) -> bool:
    """Whether a checkpoint is whole. Its config is written last and deleted first."""
    return (folder / CONFIG).is_file()


def has_adapter(folder: Path) -> bool:
    return (folder / ADAPTER_CONFIG).is_file()


def find_stage(run: Path, stage: str = BEST) -> Location:
    """The last checkpoint that a run has kept up to `stage`, with the adapters of the passes since."""
    if not is_run(run):
        raise FormulaKitError(f"{run} is not a run that has finished a stage")
    summary = _read_json(run / SUMMARY_FILE)
    names = [entry["name"] for entry in summary["stages"]]
    stage = summary["best"] if stage == BEST and BEST not in names else stage
    if stage not in names:
        raise FormulaKitError(f"the run {run} has no stage {stage!r}; it has {', '.join(names)}")
    adapters: list[Path] = []
    for name in reversed(names[: names.index(stage) + 1]):
        if has_checkpoint(run / CHECKPOINTS / name):
            return Location(str(run / CHECKPOINTS / name), tuple(adapters), run, stage)
        if not has_adapter(run / ADAPTERS / name):
            break
        adapters.insert(0, run / ADAPTERS / name)
    kept = ", ".join(name for name in names if has_checkpoint(run / CHECKPOINTS / name)) or "none"
    raise FormulaKitError(f"the run {run} did not keep the weights of {name}, so {stage} is lost; it has kept {kept}")


def _find(model: str | Path, depth: int) -> Location:
    if model == "nano":
        return Location(str(NANO))
    folder, stage = split_stage(model)
    if stacked := _split_adapter(str(model)):
        base = _find(stacked[0], depth)
        return Location(base.checkpoint, (*base.adapters, stacked[1]))
    if stage is not None:
        return find_stage(folder, stage)
    if is_run(folder):
        return find_stage(folder, _read_json(folder / SUMMARY_FILE)["best"])
    real = folder.resolve()
    if real.parent.name in (CHECKPOINTS, ADAPTERS) and _has_stage(real.parents[1], real.name):
        return find_stage(real.parents[1], real.name)
    if has_adapter(folder) and not _has_weights(folder):
        base = _named_base(folder, depth)
        return Location(base.checkpoint, (*base.adapters, folder))
    if has_checkpoint(folder):
        return Location(str(folder))
    if has_checkpoint(folder / BEST):  # A run of which only the best checkpoint was copied.
        return Location(str(folder / BEST))
    _require_hub_id(model, folder)
    return Location(str(model))


def _split_adapter(name: str, folder: Path = Path()) -> tuple[str, Path] | None:
    """The two sides of `BASE+ADAPTER`. Either may have plus signs of its own."""
    if (folder / Path(name).expanduser()).exists():
        return None
    for plus in reversed(list(re.finditer(r"(?<=.)\+", name))):
        adapter = folder / Path(name[plus.end() :]).expanduser()
        if has_adapter(adapter):
            return name[: plus.start()], adapter
    return None


def _named_base(adapter: Path, depth: int) -> Location:
    """The model that an adapter names. peft records a path on the training machine, and ms-swift the hub id too."""
    named = [_read_json(adapter / ADAPTER_CONFIG).get("base_model_name_or_path")]
    if (adapter / SWIFT_ARGUMENTS).is_file():
        named.append(_read_json(adapter / SWIFT_ARGUMENTS).get("model"))
    names = list(dict.fromkeys(name for name in named if name and isinstance(name, str)))
    for name in names if depth < MAX_STACKED else ():
        try:
            return _find(name, depth + 1)
        except FormulaKitError:
            continue
    cause = f"was trained on {' or '.join(names)}, which is not here" if names else "names no base model"
    raise FormulaKitError(f"the adapter {adapter} {cause}; give the model as BASE+{adapter}")


def _require_hub_id(model: str | Path, folder: Path) -> None:
    """Refuse a mistyped path, which must not be sent to a model hub as if it were a name."""
    if saved := sorted(folder.glob("checkpoint-*")) or sorted(folder.glob("*/checkpoint-*")):
        latest = max(saved, key=lambda path: path.stat().st_mtime_ns)
        raise FormulaKitError(f"{model} holds a trainer's checkpoints; name one of them, such as {latest}")
    is_hub_id = isinstance(model, str) and hub.is_hub_id(model) and not model.startswith("runs/")
    if folder.exists() or not is_hub_id:
        raise FormulaKitError(f"{model} is not nano, a hub id, a run, or the folder of a checkpoint or an adapter")
    if folder.parent.exists():
        raise FormulaKitError(f"{model} is not in the folder {folder.parent}; if it is a hub id, write hf:{model}")


def _has_stage(run: Path, name: str) -> bool:
    return is_run(run) and any(entry["name"] == name for entry in _read_json(run / SUMMARY_FILE)["stages"])


def _has_weights(folder: Path) -> bool:
    return any(folder.glob("model*.safetensors")) or any(folder.glob("pytorch_model*.bin"))


def _read_json(file: Path) -> dict[str, Any]:
    try:
        record = json.loads(file.read_bytes())
    except ValueError as error:
        raise FormulaKitError(f"{file} is not JSON: {error}") from error
    if not isinstance(record, dict):
        raise FormulaKitError(f"{file} is not a JSON object")
    return record


Spelling = Literal["compact", "spaced"]
"""How a model writes a formula: `x^2`, or `x ^ { 2 }`."""


class Habits(NamedTuple):
    """How a checkpoint was trained to be asked, and to answer."""

    prompt: str
    spelling: Spelling = "compact"


def read_habits(file: Path) -> Habits:
    record = json.loads(file.read_text(encoding="utf-8"))
    if record["format"] > FORMAT:
        raise FormulaKitError(f"{file} was written by a newer formula-kit")
    return Habits(str(record["prompt"]), record.get("spelling", "compact"))


def write_habits(folder: Path, habits: Habits) -> None:
    write_json(folder / PROMPT_FILE, {"format": FORMAT, **habits._asdict()})
