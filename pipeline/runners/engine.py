"""DirectRunner's batch engine, tamed. The only module that touches Beam's private names.

Left alone, the engine starts each worker through an unquoted shell command, has each import
Beam again, hangs if one dies at start, and listens on every network interface.
tests/pipeline/runners/test_engine.py notices when these names change.
"""

import argparse
import functools
import multiprocessing
import sys
from collections.abc import Callable
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from typing import Any

import grpc
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.options.value_provider import RuntimeValueProvider
from apache_beam.portability import python_urns
from apache_beam.runners.portability.fn_api_runner import worker_handlers
from apache_beam.runners.worker.sdk_worker import SdkHarness
from apache_beam.transforms import userstate


def known_flags() -> dict[str, argparse.Action]:
    """Beam's options, by flag."""
    from apache_beam.options.pipeline_options import _BeamArgumentParser

    flags: dict[str, argparse.Action] = {}
    for group in PipelineOptions.__subclasses__():
        if group.__module__.startswith("apache_beam.options"):
            parser = _BeamArgumentParser(add_help=False)
            group._add_argparse_args(parser)
            flags |= {flag: action for action in parser._actions for flag in action.option_strings}
    return flags


def listen_on_loopback_only() -> None:
    """Keep this process's gRPC servers, which ask for no credentials, off the network."""
    make_server = grpc.server

    def server(*args: Any, **kwargs: Any) -> Any:
        made = make_server(*args, **kwargs)
        add_port = made.add_insecure_port
        made.add_insecure_port = lambda address: add_port(f"127.0.0.1:{address.split(':')[-1]}")
        return made

    grpc.server = server


def remember_signatures() -> None:
    """Or Beam parses its flags and inspects each step again, for each step: half a second."""
    PipelineOptions.view_as = functools.cache(PipelineOptions.view_as)
    inspect, known = userstate.get_dofn_specs, dict[type, Any]()
    userstate.get_dofn_specs = lambda f: known.get(type(f)) or known.setdefault(type(f), inspect(f))


def start_workers(count: int, prepare: Callable[[], None]) -> list[BaseProcess]:
    """Start the processes that `direct_running_mode=multi_processing` will then use.

    Call it before anything starts a thread: on Linux they are forks, which share Beam's import.
    """
    context: Any = multiprocessing.get_context("fork" if sys.platform == "linux" else "spawn")
    workers, idle = [], []
    for _ in range(count):
        theirs, ours = context.Pipe(duplex=False)
        workers.append(context.Process(target=_work, args=(theirs, prepare), daemon=True))
        workers[-1].start()
        idle.append(ours)

    class Handler(worker_handlers.GrpcWorkerHandler):
        def __init__(self, _command: bytes, *rest: Any) -> None:
            super().__init__(*rest)

        def host_from_worker(self) -> str:
            return "127.0.0.1"

        def start_worker(self) -> None:
            idle.pop().send((self.control_address, self.worker_id))

        def stop_worker(self) -> None:
            """They end with their process group."""

    worker_handlers.WorkerHandler.register_environment(python_urns.SUBPROCESS_SDK, bytes)(Handler)
    return workers


def _work(orders: Connection, prepare: Callable[[], None]) -> None:
    prepare()
    address, worker_id = orders.recv()
    RuntimeValueProvider.set_runtime_options({})
    capabilities = worker_handlers.FNAPI_RUNNER_CAPABILITIES
    SdkHarness(address, worker_id=worker_id, runner_capabilities=capabilities).run()
