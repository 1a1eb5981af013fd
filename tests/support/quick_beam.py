"""Beam spends half of a tiny run working out the same few things again and again.

The tests make over a thousand such runs in their own process, so there it remembers them.
"""

import contextlib
import functools
from importlib import metadata
from unittest import mock

from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.transforms import core, userstate
from apache_beam.typehints import decorators


def _remembered(function, key):
    found = {}

    def remembering(argument):
        if (known_by := key(argument)) is None:
            return function(argument)
        if known_by not in found:
            found[known_by] = function(argument)
        return found[known_by]

    return remembering


def _of_a_method(method):
    return getattr(method, "__func__", None)


_PATCHES = [
    (userstate, "get_dofn_specs", _remembered(userstate.get_dofn_specs, type)),
    *(
        (core, name, _remembered(getattr(core, name), _of_a_method))
        for name in ("get_function_args_defaults", "_check_fn_use_yield_and_return")
    ),
    (metadata, "version", _remembered(metadata.version, str)),
    (decorators, "TRACEBACK_LIMIT", 0),
]


@contextlib.contextmanager
def remembering():
    view_as = PipelineOptions, "view_as", functools.cache(PipelineOptions.view_as)
    with contextlib.ExitStack() as stack:
        for patch in (view_as, *_PATCHES):
            stack.enter_context(mock.patch.object(*patch))
        yield
