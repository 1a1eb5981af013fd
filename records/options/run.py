"""Options of a run, and the limits on its input. None of them changes a shard's bytes."""

from dataclasses import dataclass
from typing import Any

from foldpack.records.options import values
from foldpack.records.options.declaration import Group, count, option, several, size, switch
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


@dataclass(frozen=True)
class Limits(Group):
    """They stop absurd input before it costs memory. Each is well above real use."""

    title = "Limits"

    # Above a 200-megapixel phone photo; 1 GB once decoded.
    max_pixels: int = count("reject an image with more pixels than this", 250_000_000)
    max_file_size: int = size("reject an image file larger than this", 1_000_000_000)
    # What a worker with 16 GB can plan: docs/performance.md works out the memory.
    max_rows: int = count("refuse a source with more rows", 100_000_000)
    max_cell_length: int = count("refuse a table with a cell of more characters", 1_000_000)
