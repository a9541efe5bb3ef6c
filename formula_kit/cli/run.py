import argparse
from pathlib import Path
from typing import Any

from formula_kit.cli.common import add_out, exit_status, without_collecting


def configure(parser: argparse.ArgumentParser) -> None:
    what = "a YAML file, or a name that `formula-kit recipe` lists (default: %(default)s)"
    parser.add_argument("recipe", nargs="?", default="quick", metavar="RECIPE", help=what)
    add_run_options(parser)


def add_run_options(parser: argparse.ArgumentParser) -> None:
    add_out(parser, "DIR", "the run's folder; an unfinished run resumes (default: under runs/)", required=False)
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="override a recipe value")
    parser.add_argument("--dry-run", action="store_true", help="check the data and show what the passes will take")


def run(args: argparse.Namespace) -> int:
    return follow(args.recipe, Path(args.recipe).name.removesuffix(".yaml").removesuffix(".yml"), args)


def follow(source: str | dict[str, Any], name: str, args: argparse.Namespace) -> int:
    from formula_kit.recipe import load_recipe

    recipe = load_recipe(source, args.set)
    if args.dry_run:
        with without_collecting():
            from formula_kit.recipe.plan import plan_recipe

        plan = plan_recipe(recipe)
        print(plan.table())
        return exit_status(plan.problems)

    with without_collecting():
        from formula_kit.recipe.runner import run_recipe
        from formula_kit.train.cluster import Cluster

    summary = run_recipe(recipe, args.out or Path("runs", name), overwrite=args.overwrite, numbered=not args.out)
    if not Cluster.join().leads:
        return 0
    print(summary.table())
    print(f"Best model: {summary.folder / 'best'}")
    print(f"Report on degraded images: {summary.reports[1]}\nReport: {summary.reports[0]}")
    return exit_status(summary.problems)
