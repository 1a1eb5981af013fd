"""The real graph in the test's own process, which spares each run the import of Beam."""

from dataclasses import replace
from unittest import mock

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions

import foldpack
from foldpack import graph
from foldpack.runners import failure, local
from tests.support import quick_beam, walking


@quick_beam.remembering()
def run_graph(job, beam_args=(), runner="FnApiRunner"):
    pipeline = beam.Pipeline(runner, PipelineOptions(list(beam_args), save_main_session=False))
    graph.build(pipeline, job)
    return pipeline.run()


@quick_beam.remembering()
def walk_graph(job):
    with mock.patch("foldpack.transforms.wiring._par_do", walking.Step):
        last = graph.build(walking.Walk(), job)
    walking.finish(last)


class InProcess:
    on_beams_engine = False  # see the fixture `beams_engine`

    def __init__(self, workers):
        self.lanes = workers or None

    def run(self, job, beam_args, listener):
        job = replace(job, lanes=self.lanes)
        try:
            if beam_args or self.on_beams_engine:
                run_graph(job, beam_args)
            else:
                walk_graph(job)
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
