"""The part of ReadLabels that finds edited copies. Workers describe images and confirm pairs."""

from collections.abc import Iterable, Iterator
from typing import Any

import apache_beam as beam

from foldpack.planning import matching, packing, progress
from foldpack.planning.duplicates.edited import steps
from foldpack.planning.matching import Matched
from foldpack.records.format.descriptor_files import DescriptorFiles, EditedCopies
from foldpack.transforms.job import Job
from foldpack.transforms.wiring import Element, JobFn, Keyed, Spread, count

_FILES = "files"


class _Deal(JobFn):
    def process(self, matched: Matched) -> Iterator[tuple[str, bytes]]:
        kept = DescriptorFiles.of_version(self.job.parent_folder)
        parts = steps.in_parts(matching.to_describe(matched), kept)
        progress.announce(progress.DESCRIBING, total=sum(map(len, parts)))
        for number, part in enumerate(parts):
            yield str(number), packing.pack(packing.to_table(part))


class _Describe(JobFn):
    def process(self, packed: bytes) -> Iterator[steps.Described]:
        ticker, job = progress.Ticker(progress.DESCRIBING), self.job
        part, limit = packing.unpack_frame(packed), job.options.limits.max_pixels
        if described := steps.describe_part(part, limit, job.scratch, ticker.tick):
            count("described", len(described.digests))
            yield described
        ticker.flush()


class _Search(JobFn):
    def process(self, _: Any, described: Iterable[steps.Described]) -> Iterator[tuple[str, Any]]:
        described = list(described)  # first, since Dask does the earlier steps only when asked
        kept = DescriptorFiles.of_version(self.job.parent_folder)
        kept, batches = steps.propose(kept, described, self.job.scratch)
        yield _FILES, kept
        yield from ((str(number), batch) for number, batch in enumerate(batches))


def _confirm(found: steps.Candidates | DescriptorFiles) -> tuple[str, Any]:
    return _FILES, found if isinstance(found, DescriptorFiles) else steps.confirm(found)


class _Conclude(JobFn):
    def process(self, keyed: tuple[str, Iterable[Any]]) -> Iterator[EditedCopies]:
        found = list(keyed[1])
        kept = next(one for one in found if isinstance(one, DescriptorFiles))
        links = (link for one in found if isinstance(one, list) for link in one)
        yield steps.conclude(kept, links, self.job.scratch)


class _Attach(JobFn):
    def process(self, matched: Matched, found: Iterable[EditedCopies]) -> Iterator[Matched]:
        yield matched.with_edited(next(iter(found)))


class FindEditedCopies(beam.PTransform):
    """Passes hashed rows on, with the links among their images added to the source's facts."""

    def __init__(self, job: Job) -> None:
        super().__init__()
        self.job = job

    def expand(self, rows: beam.PCollection) -> beam.PCollection:
        described = (
            rows
            | "Deal" >> _Deal(self.job).step(Keyed)
            | "SpreadImages" >> Spread()
            | "Describe" >> _Describe(self.job).step()
        )
        found = (
            rows.pipeline
            | beam.Impulse()
            | "Search" >> _Search(self.job).step(Keyed, after=described)
            | "SpreadPairs" >> Spread()
            | "Confirm" >> beam.Map(_confirm).with_input_types(Any).with_output_types(Keyed)
            | "GatherLinks" >> beam.GroupByKey()
            | "Conclude" >> _Conclude(self.job).step(Element)
        )
        return rows | "Attach" >> _Attach(self.job).step(after=found)
