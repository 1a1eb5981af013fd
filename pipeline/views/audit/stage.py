"""The audit's graph. It reads a source, and confirms copies, with a conversion's steps."""

import json
from collections.abc import Iterable
from functools import partial
from typing import Any

import apache_beam as beam

from foldpack.planning.duplicates.edited import steps
from foldpack.records import storage
from foldpack.transforms.read_labels import ReadLabels
from foldpack.transforms.wiring import Forked, Stage
from foldpack.views.audit import audited, examining, page
from foldpack.views.audit.checks import Audit
from foldpack.views.audit.job import AuditJob


class AuditImages(Stage):
    job: AuditJob

    def expand(self, start: beam.pvalue.PBegin) -> beam.PCollection:
        job = self.job
        if job.is_version:
            parts = start | self.start() | "ReadIndex" >> self.fork(partial(_read_index, job))
        else:
            listed = ReadLabels(job).listed(start)
            parts = listed | "MatchIdsToFiles" >> self.join_and_fork(partial(_match_files, job))
        return (
            parts
            | "ExamineImages" >> self.fan_out(partial(examining.examine, job))
            | "ProposePairs" >> self.join_and_fork(partial(examining.propose_pairs, job))
            | "ConfirmPairs" >> self.fan_out(steps.confirm)
            | "Report" >> self.join(partial(_report, job))
        )


def _read_index(job: AuditJob, _: Any) -> Forked:
    return examining.in_parts(job, audited.of_version(job.source))


def _match_files(job: AuditJob, inputs: Any, listed: Any) -> Forked:
    return examining.in_parts(job, audited.of_source(job.source, inputs, listed))


def _report(job: AuditJob, state: examining.Searching, found: Iterable[list[steps.Link]]) -> None:
    audit = Audit(*examining.conclude(job, state, found), job.model)
    html = page.render(audit, job.table_name)
    storage.write(job.result("html"), html.encode(errors="backslashreplace"))
    storage.write(job.result("csv"), audit.to_csv())
    storage.write(job.result("json"), json.dumps([audit.to_json(), [*audit.summary()]]).encode())
