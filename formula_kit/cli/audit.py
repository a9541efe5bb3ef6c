"""`formula-kit audit`."""

import argparse
from pathlib import Path

from formula_kit.audit import audit_dataset
from formula_kit.audit.dataset import PAGE
from formula_kit.cli.common import add_json, add_matcher, add_out, add_workers, exit_status, print_json
from formula_kit.progress import log


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", type=Path, metavar="DATA", help="a dataset of images with their labels")
    add_out(parser, "DIR", "write the cleaned dataset here, with the suspects set aside", required=False)
    parser.add_argument("--html", type=Path, metavar="FILE", help="write a page that shows the suspects")
    add_matcher(parser)
    add_json(parser)
    add_workers(parser)


def run(args: argparse.Namespace) -> int:
    audit = audit_dataset(
        args.data, args.out, html=args.html, matcher=args.matcher, workers=args.workers, overwrite=args.overwrite
    )
    if args.json:
        print_json(audit.to_json())
    else:
        for finding in audit.suspects:
            print(f"{finding.id}: {finding.reason}")
            if finding.suggestion:
                print(f"  {'verified' if finding.verified else 'suggested'}: {' '.join(finding.suggestion.split())}")
        print(*audit.runs, audit, sep="\n")
    if args.out:
        log.info(f"The cleaned dataset is {args.out}, and {args.out / PAGE} shows the suspects")
    return exit_status(audit.problems)
