import argparse

from formula_kit.cli.common import add_json, add_workers, exit_status, print_json
from formula_kit.errors import Problem


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", metavar="DATA")
    add_json(parser)
    add_workers(parser)


def run(args: argparse.Namespace) -> int:
    from formula_kit.decoding import check_dataset

    problems: list[Problem] = []
    verdicts = check_dataset(args.data, problems, workers=args.workers)
    if args.json:
        samples = [{"id": name, "valid": v.valid, "reason": v.reason, "position": v.position} for name, v in verdicts]
        print_json({"samples": samples})
    else:
        count = valid = 0
        for name, verdict in verdicts:
            count, valid = count + 1, valid + verdict.valid
            if verdict.position is not None:
                print(f"{name}: character {verdict.position + 1}: {verdict.reason}")
        print(f"{valid:,} of {count:,} formulas are valid")
    return exit_status(problems)
