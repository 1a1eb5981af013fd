"""Options of one run. None of them changes a shard's bytes."""

from dataclasses import dataclass

from foldpack.records.options import values
from foldpack.records.options.declaration import Group, option
from foldpack.records.options.values import Allowance

_ONE_PERCENT = Allowance(0.01, is_share=True)
_A_TWENTIETH = Allowance(0.05, is_share=True)
_A_FIFTH = Allowance(0.2, is_share=True)


@dataclass(frozen=True)
class RunOptions(Group):
    title = "Run"

    workers: int | None = option(
        None,
        values.whole(1, 1024),
        "local worker processes (default: the usable cores)",
        "N",
        once=True,
    )
    dask_scheduler: str | None = option(
        None, values.text, "run on the Dask cluster that has this scheduler", "ADDRESS", once=True
    )
    max_bad: Allowance = option(
        _ONE_PERCENT,
        Allowance.parse,
        "fail if more rows than this are rejected",
        "N|P%",
        dump=str,
        once=True,
    )
    max_changed: Allowance = option(
        _A_FIFTH,
        Allowance.parse,
        "stop a refresh that removes or relabels more rows than this",
        "N|P%",
        dump=str,
        once=True,
    )
    max_lost: Allowance = option(
        _A_TWENTIETH,
        Allowance.parse,
        "fail if more objects than this are left out, reversed or far outside their image",
        "N|P%",
        dump=str,
        once=True,
    )
    keep_versions: int | None = option(
        None, values.whole(1), "after publishing, delete all but the newest N versions", "N"
    )
    reset: tuple[str, ...] = option(
        (),
        values.comma_list,
        "put options that the output remembers back to their defaults",
        "NAME,NAME|all",
        repeatable=True,
        once=True,
    )
    reassign: bool = option(
        False,
        values.switch,
        "assign folds afresh; scores stop being comparable with earlier ones",
        once=True,
    )
    reapply: bool = option(
        False, values.switch, "publish changes again that a rollback undid", once=True
    )
    repair: bool = option(
        False,
        values.switch,
        "check every file of the newest version, and rebuild what is damaged",
        once=True,
    )
    retype: bool = option(
        False,
        values.switch,
        "let a kept column take another type than it has in the last version",
        once=True,
    )
    dry_run: bool = option(
        False, values.switch, "check and show the plan; write nothing", once=True
    )
    wait: bool = option(
        True, values.switch, "return as soon as a Dataflow job is submitted", once=True
    )
    create_bucket: bool = option(
        False, values.switch, "create the output's bucket if it's missing", once=True
    )
