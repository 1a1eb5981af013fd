"""What every stage needs to know about a run."""

import os
import tempfile
import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

from foldpack.records import storage
from foldpack.records.names import GIVEN_ROWS
from foldpack.records.options import Options
from foldpack.records.versions import commit
from foldpack.records.versions.inheriting import parse_options, remembered

if TYPE_CHECKING:
    from foldpack.planning.sources.protocol import SourceSpec


T = TypeVar("T")


class Cluster(Protocol):
    """What the steps need on a runner that neither spreads, fuses nor remembers work by itself."""

    @property
    def keys(self) -> Sequence[str]:
        """One for each partition, which a shuffle sends it to."""

    def once(self, name: str, work: Callable[[], T]) -> T:
        """Do some work, or recall its result. After losing a worker, the runner starts again from
        the top: that must be quick, and the tasks that are under way must still fit the plan."""


@dataclass(frozen=True)
class Job:
    """A source, its options, and the version to publish. Make one with `Job.create`.

    It holds no rows, so the graph is the same size for any source.
    """

    source: str
    options: Options
    target: commit.Target | None = None  # None where another sink takes the records
    lanes: int | None = None  # the workers, where the runner deals work out to them up front
    spare_folder: str | None = None  # which all workers reach, for a job with no target
    cluster: Cluster | None = None
    _id: str = field(default_factory=lambda: uuid.uuid4().hex[:12], compare=False)

    @classmethod
    def create(
        cls,
        source: str | os.PathLike[str] | None = None,
        output: str | os.PathLike[str] | None = None,
        **options: Any,
    ) -> "Job":
        """Describe one run, with the keywords of `foldpack.convert`.

        Without a source, ReadLabels takes its rows from a PCollection.
        """
        target = None if output is None else commit.next_target(storage.normalise(output))
        parsed = parse_options(remembered(target.output) if target else {}, **options)
        path = GIVEN_ROWS if source is None else storage.normalise(source)
        return cls(path, parsed, target, parsed.run.workers)

    @property
    def run(self) -> str:
        return self.target.run if self.target else self._id

    @property
    def parent_folder(self) -> str | None:
        return self.target.parent_folder if self.target else None

    def scratch(self, stem: str) -> str:
        """A new path for a work file."""
        if self.target:
            return self.target.scratch(stem)
        return storage.join(
            self.spare_folder or tempfile.gettempdir(), f"foldpack-{uuid.uuid4().hex}"
        )

    def scratch_folder(self) -> str | None:
        """Where a compressed source may be unpacked; None if nothing may be written."""
        return None if self.options.run.dry_run else self.scratch("source")

    def source_spec(self) -> "SourceSpec":
        from foldpack.planning.sources.protocol import SourceSpec  # which imports pandas
        from foldpack.planning.work_files import Workspace

        output, unpacked = self.target.output if self.target else None, self.scratch_folder()
        work = Workspace(self.scratch)
        return SourceSpec(
            self.source, self.options, output, True, unpacked, self.parent_folder, work
        )
