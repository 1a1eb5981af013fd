"""The graph, for every runner."""

import apache_beam as beam

from foldpack.transforms import (
    AssignFolds,
    DecodeImage,
    EncodeJpeg,
    Job,
    ReadLabels,
    ToExample,
    WriteToTFRecordByFold,
)
from foldpack.views.audit import AuditJob


def build(pipeline: beam.Pipeline, job: Job) -> beam.PCollection:
    if isinstance(job, AuditJob):
        from foldpack.views.audit.examining import AuditImages  # which needs the extra

        return pipeline | "AuditImages" >> AuditImages(job)
    work = pipeline | "ReadLabels" >> ReadLabels(job)
    work |= "AssignFolds" >> AssignFolds(job)
    if not job.cluster:  # whose runner fuses no steps, so the sink runs these three itself
        work |= "DecodeImage" >> DecodeImage(job)
        work |= "EncodeJpeg" >> EncodeJpeg(job)
        work |= "ToExample" >> ToExample(job)
    return work | "WriteToTFRecord" >> WriteToTFRecordByFold(job)
