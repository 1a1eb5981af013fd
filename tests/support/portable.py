"""Beam's job server, or a pool of its workers, on loopback: portable.py jobs|workers

It prints its address and its pandas version, and serves until standard input closes.
"""

import os
import sys

import pandas as pd
from apache_beam.runners.portability.local_job_service import LocalJobServicer
from apache_beam.runners.worker.worker_pool_main import BeamFnExternalWorkerPoolServicer

from foldpack.runners import engine

if __name__ == "__main__":
    engine.listen_on_loopback_only()
    if sys.argv[1] == "jobs":
        server = LocalJobServicer(staging_dir=".")
        address = f"localhost:{server.start_grpc_server()}"
    else:
        address, server = BeamFnExternalWorkerPoolServicer.start()
    print(address, pd.__version__, flush=True)
    sys.stdin.read()
    os._exit(0)
