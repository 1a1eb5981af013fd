"""Turn labelled images into TFRecord shards by fold. Run it again to refresh them.

  foldpack convert train.csv --images train_images --output out --folds 5
  foldpack convert --output out      # the output remembers its source and its options

Beam's own options, such as --runner, --project and --temp_location, pass through.
"""

import argparse
import json

from foldpack.cli import Parser, declared
from foldpack.records.errors import InputError
from foldpack.records.options import DECLARATIONS, GROUPS, RunOptions
from foldpack.runners import beam_options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = (
        "foldpack convert [SOURCE] --output OUT [--images DIR] [options] [Beam's options]"
    )
    parser.add_argument(
        "source", nargs="?", metavar="SOURCE", help="a label table, a folder, or TFRecords"
    )
    parser.add_argument("--output", "-o", metavar="OUT", help="the folder that versions go in")
    for group in GROUPS.values():
        section = declared.add_group(parser, group)
        if group is RunOptions:
            section.add_argument("--json", action="store_true", help="print the result as JSON")
            section.add_argument(
                "--config", metavar="FILE.toml", help="settings from a file; flags override them"
            )


def parse(parser: Parser, words: list[str]) -> argparse.Namespace:
    ours, beam_args = beam_options.separate(list(map(_with_hyphens, words)), parser.flags)
    arguments, strays = parser.parse_known_args(ours, argparse.Namespace(beam_args=beam_args))
    if strays:
        raise InputError(
            f"{strays[0]} belongs to no option, and there can be only one source\n"
            "  put a pattern, or a path with spaces, in quotes: 'old/*.tfrecords'"
        )
    return arguments


def _with_hyphens(word: str) -> str:
    """Beam's flags have underscores, so ours may be typed that way too."""
    flag, equals, value = word.partition("=")
    declared = DECLARATIONS.get(flag.removeprefix("--")) if flag.startswith("--") else None
    is_ours = declared and not (declared.is_switch and equals)
    return flag.replace("_", "-") + equals + value if is_ours else word


def run(arguments: argparse.Namespace) -> int:
    from foldpack.conversion import convert

    result = convert(
        arguments.source,
        arguments.output,
        config=arguments.config,
        beam_args=arguments.beam_args,
        **declared.given(arguments),
    )
    print(json.dumps(result.to_json()) if arguments.json else result)
    return 0
