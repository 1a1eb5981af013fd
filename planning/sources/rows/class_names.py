"""How --class-names applies to the labels."""

import dataclasses
from collections.abc import Iterable

from foldpack.planning.sources.protocol import SourceFacts
from foldpack.planning.sources.rows import class_files
from foldpack.records.annotations import spelling
from foldpack.records.annotations.spelling import mostly
from foldpack.records.errors import InputError
from foldpack.records.wording import listed, quoted


def apply(
    facts: SourceFacts, cells: Iterable[str], path: str, are_corrected: bool = False
) -> SourceFacts:
    """`cells` are the labels of the usable rows. If they `are_corrected`, some may go yet."""
    kind = facts.annotation
    if not kind.has_classes:
        raise InputError(f"--label-kind {kind.name} has no classes: drop --class-names")
    labels = {name for cell in cells for name in kind.classes_in(cell)}
    labels |= set(facts.declared_classes) - {""}
    shown = class_files.title(path)
    names, in_order = _by_label(class_files.load(path, labels), labels, shown)
    if not are_corrected and (unnamed := sorted(labels - names.keys())):
        raise InputError(
            f"{shown} lacks the {'labels' if len(unnamed) > 1 else 'label'} "
            f"{listed(map(quoted, unnamed), 5)}\n"
            f"  it covers {listed(map(quoted, names), 5)}\n"
            "  add what is missing, or drop --class-names"
        )
    return dataclasses.replace(
        facts,
        declared_classes=tuple(names),
        declared_in_order=in_order,
        class_names={label: name for label, name in names.items() if label != name},
    )


def _by_label(
    given: list[str] | dict[str, str], labels: set[str], shown: str
) -> tuple[dict[str, str], bool]:
    """Map each label, as the source spells it, to its name; and say if the order gives ids."""
    if isinstance(given, class_files.InIdOrder):
        return given, True
    if isinstance(given, list):
        if (labels and labels <= set(given)) or not all(map(spelling.is_whole, labels)):
            return _in_order(given, shown), True
        given = {str(position): name for position, name in enumerate(given)}
    elif all(map(spelling.is_whole, given.values())) and not all(map(spelling.is_whole, given)):
        ids = {name: int(number) for name, number in given.items()}  # as in class_to_idx
        if len(set(ids.values())) < len(ids):
            raise InputError(f"{shown} gives two classes one id: give each its own")
        given = {str(ids[name]): name for name in sorted(ids, key=ids.__getitem__)}
    if mostly(list(given), spelling.is_whole):  # a stray key would turn the ids into names
        given = {
            k if k in labels else str(int(k)): name
            for k, name in given.items()
            if spelling.is_whole(k) or k in labels
        }
    if labels and not labels & given.keys() and labels & set(given.values()):
        if set(given) != set(map(str, range(len(given)))):
            raise InputError(f"the ids in {shown} must run from 0 without a gap, to number classes")
        return _in_order([given[str(i)] for i in range(len(given))], shown), True
    padded = {str(int(label)): label for label in labels if spelling.is_whole(label)}
    return {k if k in labels else padded.get(k, k): name for k, name in given.items()}, False


def _in_order(names: list[str], shown: str) -> dict[str, str]:
    if len(set(names)) < len(names):
        twice = next(name for at, name in enumerate(names) if name in names[:at])
        raise InputError(f"{shown} lists {quoted(twice)} twice: give each class one line")
    return {name: name for name in names}
