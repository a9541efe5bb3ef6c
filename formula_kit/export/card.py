"""The model card. It goes on a public hub, so it names no path of the machine that trained the model."""

import re
from pathlib import Path

import yaml

from formula_kit import __version__
from formula_kit.export.trial import Trial
from formula_kit.recipe import load_recipe
from formula_kit.recipe.loading import RECIPE_FILE
from formula_kit.recipe.summary import read_summary


def model_card(format_name: str, parameters: int, prompt: str, trial: Trial, run: Path | None, stage: str) -> str:
    head = {"library_name": "transformers", "pipeline_tag": "image-text-to-text", "tags": ["latex", "formula-kit"]}
    fence = "`" * max([3, *(len(marks) + 1 for marks in re.findall("`+", prompt))])
    lines = [
        f"---\n{yaml.safe_dump(head)}---",
        "# Formula recognition",
        f"Reads an image of a formula and replies with its LaTeX. It has {parameters:,} parameters, is in the format "
        f"`{format_name}`, and was exported by formula-kit {__version__}. Its generation config makes sampling greedy.",
        "## Prompt",
        f"Send one image, followed by this text.\n\n{fence}text\n{prompt}\n{fence}",
        "## Scores",
        f"The competition's score, from 0 to 100, of this folder in {trial.precision}, under transformers "
        f"{trial.version}.",
        _table(
            ["Images", "Count", "Score", "Hash rate", "Similarity rate"],
            [
                [name, len(card.samples), *(f"{x:.1f}" for x in (card.score, card.hash_rate, card.similarity_rate))]
                for name, card in trial.scorecards.items()
            ],
        ),
        f"Scorer: `{next(iter(trial.scorecards.values())).signature}`",
    ]
    return "\n\n".join(lines + (_training(run, stage) if run else [])) + "\n"


def _training(run: Path, exported: str) -> list[str]:
    recipe = load_recipe(run / RECIPE_FILE)
    passes = {settings.name: settings for settings in recipe.passes}
    rows = []
    for stage in read_summary(run).stages:
        how = ["", "", ""]
        if (settings := passes.get(stage.name)) and settings.kind != "matcher":  # That leaves the model as it is.
            method = f"LoRA, rank {settings.rank}" if settings.method == "lora" else "full"
            method += f", up to {settings.max_tiles} tiles from here on" if settings.max_tiles else ""
            how = [" + ".join(settings.parts), method, f"{settings.learning_rate:g}"]
        name = f"**{stage.name}** (this model)" if stage.name == exported else stage.name
        rows.append([name, *how, f"{stage.score:.1f}", f"{stage.degraded_score:.1f}"])
    base = "a local checkpoint" if recipe.has_local_model else f"`{recipe.model}`"
    return [
        "## Training",
        f"It started from {base}. Each pass was merged before the next, and scored on held-out formulas. "
        "`log.jsonl` has every step.",
        _table(["Stage", "Parts", "Method", "Learning rate", "Clean", "Degraded"], rows),
    ]


def _table(head: list[str], rows: list[list]) -> str:
    return "\n".join(f"| {' | '.join(map(str, row))} |" for row in [head, ["---"] * len(head), *rows])
