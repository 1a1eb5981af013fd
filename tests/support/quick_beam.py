"""Beam spends half of a tiny run working out the same two things again and again.

The tests make over a thousand such runs in their own process, so there it remembers them.
"""

import contextlib
import functools
from unittest import mock

from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.transforms import userstate

_view_as, _specs_of, _specs = PipelineOptions.view_as, userstate.get_dofn_specs, {}


def _remembered_specs(dofn):
    if type(dofn) not in _specs:
        _specs[type(dofn)] = _specs_of(dofn)
    return _specs[type(dofn)]


@contextlib.contextmanager
def remembering():
    with (
        mock.patch.object(PipelineOptions, "view_as", functools.cache(_view_as)),
        mock.patch.object(userstate, "get_dofn_specs", _remembered_specs),
    ):
        yield
