"""Name a version. Pruning spares it, and out/NAME then stands for it in any command.

foldpack tag out 3 approved
foldpack tag out --delete approved
"""

import argparse

from foldpack.records.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("output", metavar="OUT", help="the --output of a conversion")
    parser.add_argument("version", nargs="?", metavar="VERSION", help="such as 3, v0003 or a tag")
    parser.add_argument("name", nargs="?", metavar="NAME", help="a new tag, or one to move")
    parser.add_argument("--delete", metavar="NAME", help="take a tag away; its version stays")


def run(arguments: argparse.Namespace) -> int:
    from foldpack.records import names, storage
    from foldpack.records.versions import finding, tags

    output, name = storage.normalise(arguments.output), arguments.delete or arguments.name
    if not name or (arguments.delete and arguments.version):
        raise InputError("write foldpack tag OUT VERSION NAME, or foldpack tag OUT --delete NAME")
    path, was = tags.path(output, name), tags.version_of(output, name)
    if not arguments.delete:
        tags.put(output, name, version := finding.named_version(output, arguments.version))
        print(f"{name} now names {storage.shown(finding.version_folder(output, version))}")
    elif was:
        storage.delete(path)
    else:
        raise InputError(f"{storage.shown(output)} has no tag {name}")
    if was and was != tags.version_of(output, name):
        print(f"{name} no longer names {names.version_name(was)}")
    return 0
