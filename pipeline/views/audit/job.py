"""What the graph needs to know about an audit."""

from dataclasses import dataclass

from foldpack.records import storage
from foldpack.transforms.job import Job


@dataclass(frozen=True)
class AuditJob(Job):
    """It has no target. The graph leaves its three results in `spare_folder`."""

    is_version: bool = False
    model: str | None = None
    table_name: str = ""  # of the CSV file, which the page links to

    def result(self, extension: str) -> str:
        return storage.join(self.spare_folder or "", f"audit.{extension}")
