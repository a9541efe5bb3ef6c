import argparse
from dataclasses import asdict
from pathlib import Path
from typing import Any, get_args

from pydantic import ValidationError

from formula_kit.cli.common import add_json, add_matcher, add_out, exit_status, positive, print_json, without_collecting
from formula_kit.dataset.fields import IMAGE_SUFFIXES
from formula_kit.errors import FormulaKitError, Problem
from formula_kit.model.shape import Precision
from formula_kit.predict import Checkpoint, Decoding, Endpoint, predict_dataset, predict_image, predict_samples
from formula_kit.predict.backend import AnyModel
from formula_kit.predict.settings import Mode
from formula_kit.progress import log

_LOCAL = ("device", "precision", "max_tiles")
_REMOTE = ("concurrency", "timeout", "retries", "original_format")


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", type=Path, nargs="+", metavar="DATA", help="images, or datasets of images")
    add_out(parser, "DIR", "the folder for ID.txt and predictions.jsonl; without it, print the LaTeX", required=False)
    add_json(parser)
    add_model_arguments(parser)


def add_model_arguments(parser: argparse.ArgumentParser) -> None:
    """The options that `models_from` reads."""
    decoding, endpoint = Decoding(), Endpoint(url="")
    parser.add_argument(
        "--model",
        action="append",
        help="nano (default), a folder, a hub id, RUN[:STAGE] or [BASE+]ADAPTER; with --endpoint, the server's name "
        "for it. Repeat it to get the best answer of several",
    )
    parser.add_argument("--prompt", help="default: the one saved with the model")
    parser.add_argument("--mode", choices=get_args(Mode), help=f"default: {decoding.mode}")
    parser.add_argument("--max-new-tokens", type=positive, metavar="N", help=f"default: {decoding.max_new_tokens}")
    parser.add_argument(
        "--candidates",
        type=int,
        metavar="N",
        help=f"further answers to try when in doubt (default: {decoding.candidates})",
    )
    add_matcher(parser)
    parser.add_argument("--seed", type=int, metavar="N", help=f"for whatever is sampled (default: {decoding.seed})")
    local = parser.add_argument_group("a local model")
    local.add_argument("--batch-size", type=positive, metavar="N", help="default: what the device's memory holds")
    local.add_argument(
        "--max-tiles", type=_tiles, metavar="N", help="or auto, the least that shrinks no image (default: the model's)"
    )
    local.add_argument("--device", help="such as cpu or cuda:1 (default: a GPU if there is one)")
    local.add_argument("--precision", choices=get_args(Precision), help="default: 16 bits on a GPU, else float32")
    remote = parser.add_argument_group("a server", "Its key is read from FORMULA_KIT_API_KEY.")
    remote.add_argument("--endpoint", metavar="URL", help="an OpenAI-compatible server, which is sent the images")
    remote.add_argument("--concurrency", type=positive, metavar="N", help=f"default: {endpoint.concurrency}")
    remote.add_argument("--timeout", type=float, metavar="SECONDS", help=f"default: {endpoint.timeout}")
    remote.add_argument("--retries", type=int, metavar="N", help=f"default: {endpoint.retries}")
    remote.add_argument(
        "--original-format",
        action="store_true",
        default=None,
        help="its model is in InternVL's original format, and needs that system message",
    )


def models_from(args: argparse.Namespace) -> tuple[list[AnyModel], Decoding]:
    served = args.endpoint is not None
    for name in _given(args, *(*_LOCAL, "batch_size") if served else _REMOTE):
        raise FormulaKitError(f"{_flag(name)} {'has no effect with' if served else 'needs'} --endpoint")
    options = _given(args, "prompt", *(_REMOTE if served else _LOCAL)) | ({"url": args.endpoint} if served else {})
    named = [{"model": name} for name in dict.fromkeys(args.model or ())] or [{}]
    try:
        models: list[AnyModel] = [(Endpoint if served else Checkpoint)(**name, **options) for name in named]
        return models, Decoding(**_given(args, *Decoding.model_fields) | {"matcher": args.matcher})
    except ValidationError as error:
        first = error.errors()[0]
        raise FormulaKitError(f"{_flag(str(first['loc'][0]))}: {first['msg'].lower()}") from None


def run(args: argparse.Namespace) -> int:
    for path in args.data:
        if not path.exists():
            raise FormulaKitError(f"{path} does not exist")
        if args.out is None and path.suffix.lower() not in IMAGE_SUFFIXES:
            raise FormulaKitError(f"{path} is not an image; name a folder for its predictions with --out")
    models, settings = models_from(args)
    if args.out is None:
        return _print_answers(args.data, models, settings, as_json=args.json)
    summary = predict_dataset(args.data, args.out, model=models, settings=settings, overwrite=args.overwrite)
    print_json({"path": str(summary.path), "statuses": summary.statuses}) if args.json else print(summary)
    if "unanswered" in summary.statuses:
        log.info("Run the same command to ask again about the unanswered images")
    return exit_status(summary.problems)


def _print_answers(files: list[Path], models: list[AnyModel], settings: Decoding, *, as_json: bool) -> int:
    """A line for each image, in order, and an empty one where there is no answer."""
    alone, problems = len(files) == 1, []
    with without_collecting():
        made = [predict_image(files[0], models, settings)] if alone else predict_samples(models, files, settings)
    for file, prediction in zip(files, made, strict=True):
        line = prediction.latex if alone else " ".join(prediction.latex.splitlines())
        print_json(asdict(prediction)) if as_json else print(line, flush=True)
        if prediction.missing:
            problems.append(Problem(str(file), str(prediction.reason)))
        else:
            log.info(
                "%s%s, with confidence %.3g", "" if alone else f"{file}: ", prediction.status, prediction.confidence
            )
    return exit_status(problems)


def _tiles(text: str) -> int | str:
    return text if text == "auto" else positive(text)


def _given(args: argparse.Namespace, *names: str) -> dict[str, Any]:
    return {name: value for name in names if (value := getattr(args, name)) is not None}


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")
