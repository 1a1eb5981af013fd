"""Runs the graph's own steps one after another, with none of an engine's preparation.

Translating the graph takes an engine longer than converting a test's few images. As on an engine,
steps are pickled, neighbours are fused, and only what a coder gives back crosses a shuffle.
tests/transforms/test_determinism.py holds the result to that of Beam's engines.
"""

import itertools
import traceback
from collections import defaultdict

import apache_beam as beam
from apache_beam.internal import pickler
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.transforms.ptransform import _NamedPTransform

from foldpack.transforms.wiring import ElementCoder

_OPTIONS = PipelineOptions([], save_main_session=False)


class Step(beam.PTransform):
    """Stands for a ParDo, without Beam's inspection of its function's types."""

    def __init__(self, fn, _output_type):
        self.fn, self._label = fn, "step"


class Walk(beam.Pipeline):
    """For graphs in which each collection has one reader, which draws its elements."""

    def __init__(self):
        self._options, self.runner = _OPTIONS, None

    def apply(self, transform, given=None, label=None):
        match transform:
            case _NamedPTransform():
                return self.apply(transform.transform, given)
            case beam.Create():
                elements = transform.values
            case beam.Flatten():
                elements = itertools.chain(*map(_taken, given))
            case beam.GroupByKey():
                elements = _grouped(_taken(given))
            case Step() | beam.ParDo():
                elements = _processed(pickler.roundtrip(transform.fn), _taken(given))
            case _:
                return transform.expand(given)
        result = beam.PCollection(self)
        result.elements = elements
        return result


def finish(collection):
    """Run all that leads to a collection. Like an engine, give an error back only as text."""
    try:
        return list(_taken(collection))
    except Exception as error:
        text = "".join(traceback.format_exception(error))
    raise RuntimeError(text.rstrip())


def _taken(collection):
    return vars(collection).pop("elements")


def _grouped(pairs):
    coder, groups = ElementCoder(), defaultdict(list)
    for key, value in pairs:
        groups[key].append(coder.encode(value))
    for key, values in groups.items():
        yield key, list(map(coder.decode, values))


def _processed(step, elements):
    step.setup()
    try:
        step.start_bundle()
        for element in elements:
            yield from step.process(element) or ()
        yield from (last.value for last in step.finish_bundle() or ())
    finally:
        step.teardown()
