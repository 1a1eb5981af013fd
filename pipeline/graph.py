"""The graph, for every runner. Importing it imports each stage, for forked workers to share."""

import apache_beam as beam

from foldpack.transforms.assign_folds import AssignFolds
from foldpack.transforms.decode_and_encode import DecodeImage, EncodeJpeg
from foldpack.transforms.job import Job
from foldpack.transforms.read_labels import ReadLabels
from foldpack.transforms.to_example import ToExample
from foldpack.transforms.write_to_tfrecord import WriteToTFRecordByFold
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
