"""ReadLabels as plain functions, for the stage and for callers that need no pipeline."""

from foldpack.planning import file_hashes
from foldpack.planning.sources import read_source
from foldpack.planning.sources.protocol import SourceRows
from foldpack.transforms.job import Job


def read_and_nominate(job: Job) -> SourceRows:
    """The source's rows, with `unread` marking the files that are still to be hashed."""
    output = job.target.output if job.target else None
    source = read_source(job.source, job.options, output=output, scratch=job.scratch_folder())
    return SourceRows(
        file_hashes.nominate(source.rows, job.parent_folder, job.options), source.facts
    )


def read_and_survey(job: Job) -> SourceRows:
    source = read_and_nominate(job)
    return SourceRows(
        file_hashes.survey(source.rows, source.facts.layouts, job.options), source.facts
    )
