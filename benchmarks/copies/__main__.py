"""Plant copies or wrong labels among real photos, and count how many are found."""

import argparse
from pathlib import Path

from benchmarks.copies import cost, labels, recall


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.copies", description=__doc__)
    suites = parser.add_subparsers(required=True)
    for name, suite in {"recall": recall, "cost": cost, "labels": labels}.items():
        own = suites.add_parser(name, help=suite.__doc__, description=suite.__doc__)
        own.add_argument("photos", type=Path, help="a folder of real photos")
        suite.add_arguments(own)
        own.set_defaults(run=suite.run)
    arguments = parser.parse_args()
    arguments.run(arguments)


if __name__ == "__main__":
    main()
