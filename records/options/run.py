"""Options of one run. None of them changes a shard's bytes."""

from dataclasses import dataclass
from typing import Any

from foldpack.records.options import values
from foldpack.records.options.declaration import Group, count, option, several, switch
from foldpack.records.options.values import Allowance


def _allowance(help: str, default: str) -> Any:
    return option("N|P%", Allowance.parse, help, Allowance.parse(default), dump=str)


@dataclass(frozen=True)
class RunOptions(Group):
    title, once = "Run", True

    workers: int | None = option("N", values.whole(1, 1024), "processes (default: one a core)")
    dask_scheduler: str | None = option("ADDRESS", values.text, "run on this scheduler's cluster")
    max_bad: Allowance = _allowance("fail if more rows than this are rejected", "1%")
    max_changed: Allowance = _allowance("stop a refresh that removes or relabels more rows", "20%")
    max_lost: Allowance = _allowance(
        "fail if more objects than this are left out, reversed or far outside their image", "5%"
    )
    keep_versions: int | None = count("after publishing, keep only the newest N", once=False)
    reset: tuple[str, ...] = several(
        "NAME,NAME|all", values.comma_list, "put remembered options back to their defaults"
    )
    reassign: bool = switch("assign folds afresh; scores stop being comparable with earlier ones")
    reapply: bool = switch("publish changes again that a rollback undid")
    repair: bool = switch("check every file of the newest version, and rebuild what is damaged")
    retype: bool = switch("let a kept column take another type than it has in the last version")
    dry_run: bool = switch("check and show the plan; write nothing")
    wait: bool = switch("return as soon as a Dataflow job is submitted", default=True)
    create_bucket: bool = switch("create the output's bucket if it's missing")
