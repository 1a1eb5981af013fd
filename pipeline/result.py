"""What a conversion did."""

from dataclasses import dataclass, field, replace
from typing import Any

from foldpack import summary
from foldpack.records.format.manifest import Changes, Manifest
from foldpack.records.versions.verdicts import Unchanged


@dataclass(frozen=True)
class Result:
    """The outcome of `foldpack.convert`. Print it for the summary that the command gives."""

    version: int  # the newest; in a dry run, or without waiting, the one to come
    path: str  # that version's folder
    changed: bool  # whether this call published it
    records: int = 0
    rejected: int = 0
    converted: int = 0  # records whose image this run decoded
    reused: int = 0  # records taken from the previous version, or from a run that died
    added: int = 0
    removed: int = 0
    relabelled: int = 0
    edited: int = 0
    renamed: int = 0
    warnings: tuple[str, ...] = ()
    dry_run: bool = False
    job_id: str | None = None  # on Dataflow
    bytes: int = 0  # of the shards; in a dry run, an estimate
    # By flag, the values for the previous version and for this one.
    changed_options: dict[str, tuple[str, str]] = field(default_factory=dict, hash=False)
    ignored_moves: int = 0  # rows that keep their split, though the source now gives another
    repaired: tuple[str, ...] = ()  # the previous version's files that were damaged
    _summary: str = field(default="", repr=False, compare=False)

    def __str__(self) -> str:
        return self._summary

    def to_json(self) -> dict[str, Any]:
        """What `foldpack convert --json` prints."""
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}


def published(manifest: Manifest, path: str) -> Result:
    return result_of(manifest, path, changed=True, _summary=summary.published(manifest, path))


def unchanged(newest: Manifest, path: str, noticed: Unchanged, dry_run: bool = False) -> Result:
    """Tell of this run, and not of the one that made the newest version."""
    changes = Changes(reused=newest.records)
    now = replace(newest, changes=changes, changed_options={}, repaired=(), **vars(noticed))
    text = summary.unchanged(now, path)
    return result_of(now, path, changed=False, dry_run=dry_run, _summary=text)


def result_of(manifest: Manifest, path: str, **rest: Any) -> Result:
    return Result(**summary.figures(manifest, path), warnings=manifest.warnings, **rest)
