"""Read the datasets that a recipe names by path, and check every image. Nothing is written."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path

from formula_kit.dataset import Sample, read_samples
from formula_kit.dataset.sample import ImageSource
from formula_kit.errors import FormulaKitError, Problem
from formula_kit.images import load_image, stored_size
from formula_kit.parallel import batched, ordered_map
from formula_kit.progress import progress
from formula_kit.recipe.schema import Recipe, Source
from formula_kit.render import render

Size = tuple[int, int]


@dataclass(frozen=True)
class Inputs:
    samples: dict[Source, list[Sample]] = field(default_factory=dict)
    """Those that can be trained on. Each has an image."""
    sizes: dict[ImageSource, Size] = field(default_factory=dict)
    """Of the user's own images, as a model sees them: the loader may turn one, or cut its margins."""
    problems: list[Problem] = field(default_factory=list)

    def size(self, image: ImageSource | None) -> Size:
        """Any other image is one of our renderings, which the loader leaves at the size in its header."""
        assert image is not None
        return self.sizes.get(image) or stored_size(image)


def input_paths(recipe: Recipe) -> list[Path]:
    """The recipe's paths. One that is missing is refused by its key."""
    sources = {f"data.{name}": source for name, source in recipe.data.items()} | {"validation": recipe.validation}
    paths = {key: source.path for key, source in sources.items() if source and source.path}
    for key, path in paths.items():
        if not path.exists():
            raise FormulaKitError(f"{path} does not exist; name the right one with --set {key}.path=DATA")
    return list(paths.values())


def read_inputs(recipe: Recipe) -> Inputs:
    """Decode each image once. A formula without an image is rendered."""
    input_paths(recipe)
    inputs = Inputs()
    for source in (*recipe.data.values(), recipe.validation):
        if source and source.path and source not in inputs.samples:
            inputs.samples[source] = _read(source.path, inputs, labelled=not source.unlabelled)
    return inputs


def _read(path: Path, inputs: Inputs, *, labelled: bool) -> list[Sample]:
    found, problems, earlier = [], inputs.problems, len(inputs.problems)
    for sample in read_samples(path, problems):
        if not labelled or (sample.latex and sample.latex.strip()):
            found.append(sample)
        else:
            problems.append(Problem(sample.where, "left out: it has no label"))
    usable = list(_with_images(found, inputs))
    if not usable:
        cause = f" ({problems[earlier]})" if problems[earlier:] else ""
        raise FormulaKitError(f"{path} has no sample to train on{cause}")
    return usable


def _with_images(samples: list[Sample], inputs: Inputs) -> Iterator[Sample]:
    renderings = render(sample.latex or "" for sample in samples if sample.image is None)
    images = (sample.image for sample in samples if sample.image is not None)
    sizes = chain.from_iterable(ordered_map(lambda batch: list(map(_measure, batch)), batched(images, 32)))
    with progress("Reading images", len(samples)) as bar:
        for sample in samples:
            if sample.image is None:
                if (rendering := next(renderings)).compiles:
                    yield replace(sample, image=rendering.png)
                else:
                    inputs.problems.append(Problem(sample.where, f"left out: {rendering.error}"))
            elif isinstance(size := next(sizes), FormulaKitError):
                inputs.problems.append(Problem(sample.where, f"left out: {size}"))
            else:
                inputs.sizes[sample.image] = size
                yield sample
            bar.update()


def _measure(image: ImageSource) -> Size | FormulaKitError:
    try:
        return load_image(image).size
    except FormulaKitError as error:
        return error
