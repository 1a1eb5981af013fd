"""The options that a caller leaves out: those that the output remembers, and --folds-from's."""

import contextlib
import dataclasses
import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

from foldpack.records import storage
from foldpack.records.errors import InputError, MissingBucketError, suggestion
from foldpack.records.format.manifest import Manifest, read_manifest
from foldpack.records.options import DECLARATIONS, FoldOptions, Options
from foldpack.records.options.folds import DEFAULT_FOLDS
from foldpack.records.versions import commit, finding
from foldpack.records.wording import listed

# Two ways to say one thing. An option that is given displaces those remembered on the other side.
_RIVALS = (
    ({"shards_per_fold"}, {"records_per_shard", "shard_size"}),
    ({"records_per_shard"}, {"shard_size"}),
    ({"split", "time_column"}, {"folds", "holdout", "fold_column", "split_column"}),
    ({"fold_column"}, {"folds", "holdout"}),
    ({"label_column"}, {"label_pattern"}),
)


def remembered(output: str) -> dict[str, Any]:
    """The source and the options of the output's last run, as keywords."""
    try:
        manifest = commit.newest_manifest(output)
    except MissingBucketError:  # which the run creates, or reports
        return {}
    if not manifest:
        return {}
    given = (manifest := as_last_run(output, manifest)).options.given
    return {"source": manifest.source, **(_inferred(manifest) if given is None else given)}


def as_last_run(output: str, manifest: Manifest) -> Manifest:
    """A manifest with the source and the given options of any later run that left it standing."""
    try:
        given = json.loads(storage.read(commit.given_path(output, manifest.version)))
    except FileNotFoundError:
        return manifest
    source, options = given.pop("source"), dataclasses.replace(manifest.options, given=given)
    return dataclasses.replace(manifest, source=source, options=options)


def remember(output: str, version: int, source: str, options: Options) -> None:
    """For a run that published nothing, and so has no manifest to record its options in."""
    if (now := {"source": source, **(options.given or {})}) != remembered(output):
        storage.write(commit.given_path(output, version), json.dumps(now, indent=1).encode())


def _inferred(manifest: Manifest) -> dict[str, Any]:
    """A release before 2.0 recorded each option's value, but not whether it was given."""
    stored = manifest.options.to_json()
    usual = Options.parse(preset=stored["preset"]).to_json() | {"preset": None}
    # Given, --folds would pool the source's own splits.
    usual["folds"] = stored["folds"] if stored["fold_column"] else DEFAULT_FOLDS
    usual["fit"] = None if manifest.objects else usual["fit"]  # whose own default is to pad
    del stored["max_rows"]  # whose default was another
    return {name: value for name, value in stored.items() if value not in (usual[name], None)}


def parse_options(before: Mapping[str, Any], /, **given: Any) -> Options:
    """As `Options.parse`, which reads no file. `before` is what the output remembers."""
    given = Options.keywords(given)
    kept = _still_wanted(before, given)
    if steps := kept.get("step"):  # a manifest must never be able to run code
        raise InputError(
            f"the output was made with --step {listed(step['name'] for step in steps)}, whose "
            "code it doesn't store\n  give --step again, or go on without it: --reset step"
        )
    if path := (kept | given).get("folds_from"):
        lender = finding.require_version(DECLARATIONS["folds_from"].read(path))
        folds = read_manifest(lender).options.folds
        moving = (d.name for d in FoldOptions.declarations() if d.name != "balance")
        kept |= {name: getattr(folds, name) for name in moving}
        if folds.fold_column:
            del kept["folds"]  # which the column decides
    return Options.parse(**kept | given)


def _still_wanted(before: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    dropped = {"source", *given}
    for word in DECLARATIONS["reset"].read(given.get("reset", ())):
        name = word.lstrip("-").replace("-", "_").removeprefix("no_")
        if name not in (*DECLARATIONS, "all"):
            raise InputError(f"--reset: there is no option {word}{suggestion(name, DECLARATIONS)}")
        dropped |= set(before) if name == "all" else {name}
    for one, other in (pair for rivals in _RIVALS for pair in (rivals, rivals[::-1])):
        dropped |= other if one & given.keys() else set()
    lasting = (name for name, option in DECLARATIONS.items() if not option.once)
    return {name: before[name] for name in lasting if name in before and name not in dropped}


@contextlib.contextmanager
def naming_the_remembered(before: Mapping[str, Any], given: Mapping[str, Any]) -> Iterator[None]:
    """An error may say to drop a flag that the caller never typed."""
    try:
        yield
    except InputError as error:
        said = re.findall(r"--[a-z-]+", str(error))
        unsaid = (d for n, d in DECLARATIONS.items() if n in before and given.get(n) is None)
        flags = [d.flag for d in unsaid if d.flag in said and "--reset" not in said]
        if flags:
            names = ",".join(flag.removeprefix("--") for flag in flags)
            error.args = (
                f"{error}\n  the output remembers {listed(flags)}: --reset {names} forgets it",
            )
        raise
