import functools
import gc
import os
import signal
import urllib.request
from pathlib import Path
from unittest import mock

import pytest
import requests
from hypothesis import settings
from xdist.scheduler import LoadFileScheduling

from tests.support import loopback

ROOT = Path(__file__).parent.parent

# One process runs a whole file, so these start first, and the short ones fill in at the end.
_SLOW = (
    "tests/pipeline/test_crashes.py",
    "tests/pipeline/test_refresh",
    "tests/pipeline/runners/",
    "tests/test_docs.py",
    "tests/golden/",
)

pytest_plugins = ["tests.support.emulator", "tests.support.s3_server"]

os.environ["NO_GCE_CHECK"] = "true"  # or Google's auth library probes the metadata address
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"  # and so would boto3
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
for pool in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "TF_NUM_INTRAOP_THREADS"):
    os.environ.setdefault(pool, "1")  # every core is busy already, and idle threads spin
# Left alone, each of Dask's processes watches itself a hundred times a second.
os.environ["DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED"] = "False"
os.environ["DASK_DISTRIBUTED__ADMIN__TICK__INTERVAL"] = "500ms"
os.environ["DASK_DISTRIBUTED__WORKER__MEMORY__MONITOR_INTERVAL"] = "2s"
os.environ["PYTHONPATH"] = str(ROOT / "tests" / "support" / "site")
loopback.install()
# A shell starts a background job with SIGINT ignored, and every child would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def _remember_proxies():
    """Searching the environment for them is a third of each request to the emulator."""
    search = urllib.request.getproxies_environment
    found = functools.cache(lambda _environment: search())

    def proxies():
        return dict(found(tuple(os.environ._data.items())))

    urllib.request.getproxies_environment = requests.utils.getproxies = proxies


def pytest_configure():
    gc.disable()  # importing makes no garbage
    os.fsync = lambda _descriptor: None  # no test cuts the power, and child processes still flush
    _remember_proxies()


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: not item.nodeid.startswith(_SLOW))


def pytest_xdist_make_scheduler(config, log):
    class ByFile(LoadFileScheduling):
        def _split_scope(self, nodeid):  # the golden files share their conversions
            return "golden" if nodeid.startswith("tests/golden") else super()._split_scope(nodeid)

    return ByFile(config, log)


def pytest_collection_finish():
    gc.enable()
    gc.set_threshold(50_000)
    gc.freeze()  # or every full collection goes through all that TensorFlow and Beam imported


@pytest.fixture(scope="session", autouse=True)
def _parsing_each_query_once():
    """Every conversion asks the same ones, and parsing them is a tenth of DuckDB's time."""
    from foldpack.planning import queries

    build, parsed = queries._Statement.__init__, {}

    def build_parsed(statement, cursor, rows):
        build(statement, cursor, rows)
        if statement.text not in parsed:
            (parsed[statement.text],) = cursor.extract_statements(statement.text)
        statement.text = parsed[statement.text]

    with mock.patch.object(queries._Statement, "__init__", build_parsed):
        yield


@pytest.fixture(scope="module")
def beams_engine():
    """A module's conversions in this process run on Beam's engine, where others walk the graph."""
    with mock.patch("tests.support.converting.InProcess.on_beams_engine", True):
        yield


@pytest.fixture
def quick_beam():
    """For tests that build graphs of their own."""
    from tests.support.quick_beam import remembering

    with remembering():
        yield


@pytest.fixture(scope="session")
def shared_data():
    """Public data sets, which are other people's and so not in this repository."""
    folder = Path(os.environ.get("FOLDPACK_TEST_DATA", ROOT.parent / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip("the public test data is absent: set FOLDPACK_TEST_DATA to its folder")
    return folder
