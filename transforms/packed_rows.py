"""What ReadLabels gives AssignFolds."""

from dataclasses import dataclass

from foldpack.planning.sources.protocol import SourceFacts


@dataclass(frozen=True)
class PackedRows:
    """Consecutive rows of the source."""

    start: int
    packed: bytes
    facts: SourceFacts | None  # only the first rows carry them
