import gc
import os
import signal
from pathlib import Path

import pytest
from hypothesis import settings

from tests.support import loopback

ROOT = Path(__file__).parent.parent

pytest_plugins = ["tests.support.emulator", "tests.support.s3_server"]

os.environ["NO_GCE_CHECK"] = "true"  # or Google's auth library probes the metadata address
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"  # and so would boto3
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
os.environ["PYTHONPATH"] = str(ROOT / "tests" / "support" / "site")
loopback.install()
# A shell starts a background job with SIGINT ignored, and every child would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_collection_finish():
    gc.freeze()  # or every full collection goes through all that TensorFlow and Beam imported


@pytest.fixture(scope="session")
def shared_data():
    """Public data sets, which are other people's and so not in this repository."""
    folder = Path(os.environ.get("FOLDPACK_TEST_DATA", ROOT.parent / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip("the public test data is absent: set FOLDPACK_TEST_DATA to its folder")
    return folder
