"""`foldpack audit`: what would make a validation score lie, found without converting anything.

The images are read once, and each module here then makes one check on the table of results.
"""

from dataclasses import dataclass

from foldpack.transforms.job import Job


@dataclass(frozen=True)
class AuditJob(Job):
    """It has no target. The graph writes the page and the table, and leaves its `verdict`."""

    is_version: bool = False
    model: str | None = None
    page: str = ""
    table: str = ""

    @property
    def verdict(self) -> str:
        return f"{self.spare_folder}/audit.json"
