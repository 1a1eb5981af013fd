"""The real graph in the test's own process, which spares each run the import of Beam."""

from dataclasses import replace

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions

import foldpack
from foldpack import graph
from foldpack.runners import failure, local
from tests.support import quick_beam


@quick_beam.remembering()
def run_graph(job, beam_args=(), runner="FnApiRunner"):
    pipeline = beam.Pipeline(runner, PipelineOptions(list(beam_args), save_main_session=False))
    graph.build(pipeline, job)
    return pipeline.run()


class InProcess:
    def __init__(self, workers):
        self.lanes = workers or None

    def run(self, job, beam_args, listener):
        try:
            run_graph(replace(job, lanes=self.lanes), beam_args)
        except RuntimeError as error:
            raise failure.explain(str(error)) from error

    def stop(self):
        pass

    def __enter__(self):
        return self

    def __exit__(self, *error):
        pass


def convert(*args, **options):
    """As `foldpack.convert`. `workers` decides how the work is cut, but one process does it."""
    real, local.LocalRun = local.LocalRun, InProcess
    try:
        return foldpack.convert(*args, **options)
    finally:
        local.LocalRun = real
