"""The graph, for every runner."""

import apache_beam as beam

from foldpack import transforms as stages
from foldpack.views.audit import AuditJob


def build(pipeline: beam.Pipeline, job: stages.Job) -> beam.PCollection:
    if isinstance(job, AuditJob):
        from foldpack.views.audit.examining import AuditImages  # which needs the extra

        return pipeline | "AuditImages" >> AuditImages(job)
    work = pipeline | "ReadLabels" >> stages.ReadLabels(job)
    work |= "AssignFolds" >> stages.AssignFolds(job)
    if not job.cluster:  # whose runner fuses no steps, so the sink runs these three itself
        work |= "DecodeImage" >> stages.DecodeImage(job)
        work |= "EncodeJpeg" >> stages.EncodeJpeg(job)
        work |= "ToExample" >> stages.ToExample(job)
    return work | "WriteToTFRecord" >> stages.WriteToTFRecordByFold(job)
