import gc
import gzip
import multiprocessing
import random
import threading

import pytest
from google.auth.credentials import Credentials
from google.auth.exceptions import DefaultCredentialsError, RefreshError

from foldpack.records import storage
from foldpack.records.errors import InputError, StorageError
from foldpack.records.storage import bucket as buckets
from foldpack.records.storage import gcs

CHUNK = 512 << 10
LARGE = random.Random(0).randbytes(3 * CHUNK + 1234)
ACTIONS = {
    "stat": lambda root: storage.stat(f"{root}/a"),
    "read": lambda root: storage.read(f"{root}/a"),
    "open": lambda root: storage.open_read(f"{root}/a"),
    "children": storage.children,
    "walk": lambda root: list(storage.walk(root)),
    "is_folder": storage.is_folder,
    "write": lambda root: storage.write(f"{root}/b", b"b"),
    "stream": lambda root: storage.write(f"{root}/b", LARGE),
    "write_new": lambda root: storage.write_new(f"{root}/b", b"b"),
    "link_new": lambda root: storage.link_new(f"{root}/a", f"{root}/b"),
    "delete": lambda root: storage.delete(f"{root}/a"),
}
every_action = pytest.mark.parametrize("action", ACTIONS.values(), ids=ACTIONS)


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr(buckets, "CHUNK", CHUNK)


def test_small_things_take_one_request_each(bucket, emulator):
    storage.write(f"{bucket}/a", b"0123")
    storage.read(f"{bucket}/a")
    storage.read(f"{bucket}/a", 1, 2)
    storage.stat(f"{bucket}/absent")
    storage.link_new(f"{bucket}/a", f"{bucket}/b")
    kinds = [kind for kind, _ in emulator.requests]
    assert kinds == ["upload", "download", "download", "stat", "rewrite"]


def test_a_walk_is_one_paged_listing(bucket, emulator):
    names = [f"{folder}/{number}.jpg" for folder in "abc" for number in range(10)]
    for name in names:
        emulator.put(f"{bucket}/{name}", name.encode())
    emulator.page_size = 7
    assert [file.size for file in storage.walk(bucket)] == [7] * 30
    assert emulator.count() == emulator.count("list") == 5
    emulator.page_size = 2
    emulator.inject(503, every=2)
    assert storage.children(bucket).folders == ["a", "b", "c"]
    assert [file.path for file in storage.walk(bucket)] == [f"{bucket}/{name}" for name in names]


def test_placeholders_are_not_files(bucket, emulator):
    for name in ("", "cat/", "cat/a.jpg", "cat_$folder$"):
        emulator.put(f"{bucket}/{name}", b"")
    assert [file.path for file in storage.walk(bucket)] == [f"{bucket}/cat/a.jpg"]
    assert storage.children(bucket) == (["cat"], [], ())
    assert storage.children(f"{bucket}/cat") == ([], ["a.jpg"], ())
    assert storage.stat(f"{bucket}/cat/") is None


def test_the_top_of_a_bucket_is_a_folder(emulator):
    top = emulator.new_bucket()
    assert storage.is_folder(top)
    storage.write(f"{top}/a/b", b"")
    assert storage.stat(top) is None
    assert storage.children(top) == (["a"], [], ())


def test_an_object_stored_with_gzip_encoding_reads_as_its_content(bucket, emulator):
    text = b"image,label\n" * 500
    emulator.put(path := f"{bucket}/train.csv", gzip.compress(text), contentEncoding="gzip")
    assert storage.read(path) == storage.open_read(path).read() == text
    assert storage.read(path, 6, 100) == text[6:106]


@pytest.mark.parametrize("effect", [503, 429, "drop", "lose", "cut"])
def test_passing_faults_change_nothing(bucket, emulator, effect):
    fault = emulator.inject(effect, every=2)
    storage.write(f"{bucket}/small", b"small")
    storage.write(f"{bucket}/large", LARGE)
    storage.link_new(f"{bucket}/large", f"{bucket}/copy")
    storage.delete(f"{bucket}/large")
    assert storage.read(f"{bucket}/copy") == storage.open_read(f"{bucket}/copy").read() == LARGE
    assert storage.read(f"{bucket}/copy", 5, 1000) == LARGE[5:1005]
    assert storage.children(bucket).files == ["copy", "small"]
    assert emulator.files(bucket) == {"copy": LARGE, "small": b"small"}
    assert fault.fired >= 10


@pytest.mark.parametrize("size", [CHUNK, CHUNK + 1, 2 * CHUNK, len(LARGE)])
def test_an_upload_resumes_where_the_server_stopped(bucket, emulator, size):
    emulator.inject("part", "chunk", every=2)
    with storage.create(f"{bucket}/a") as upload:
        for start in range(0, size, 100_000):
            upload.write(LARGE[start : min(start + 100_000, size)])
    assert emulator.files(bucket) == {"a": LARGE[:size]}


def test_a_slow_line_is_no_time_out(bucket, emulator, monkeypatch):
    """A chunk takes several times as long as any time-out, but never stands still."""
    monkeypatch.setattr(buckets, "CHUNK", 32 << 20)
    monkeypatch.setattr(buckets, "CONNECT_SECONDS", 0.2)
    monkeypatch.setattr(buckets, "SILENT_SECONDS", 1)
    monkeypatch.setenv("FOLDPACK_RETRY_SECONDS", "0.01")  # a new client, and no second try
    emulator.rate = 16 << 20
    storage.write(f"{bucket}/a", data := LARGE * 22)
    assert emulator.files(bucket) == {"a": data}


def test_damage_on_the_way_is_caught(bucket, emulator):
    faults = [emulator.inject("flip", kind, times=1) for kind in ("upload", "download", "chunk")]
    storage.write(f"{bucket}/a", b"abc")
    assert storage.read(f"{bucket}/a") == b"abc"
    with pytest.raises(StorageError, match="damaged on the way"):
        storage.write(f"{bucket}/large", LARGE)
    assert emulator.files(bucket) == {"a": b"abc"}
    assert [fault.fired for fault in faults] == [1, 1, 1]
    emulator.inject("flip", "download")
    with pytest.raises(StorageError, match="damaged on the way"):
        storage.open_read(f"{bucket}/a").read()


def test_an_unfinished_upload_never_shows(bucket, emulator, monkeypatch):
    monkeypatch.setenv("FOLDPACK_RETRY_SECONDS", "0.1")
    dropped = storage.create(f"{bucket}/dropped.gz")
    dropped.write(LARGE)
    del dropped
    gc.collect()
    emulator.inject(503, "chunk", "failed", after=1)
    failed = storage.create(f"{bucket}/failed")
    with pytest.raises(StorageError, match="HTTP 503") as caught:
        failed.write(LARGE)
    assert "upload_id" not in str(caught.value)
    emulator.faults.clear()
    with pytest.raises(StorageError):
        failed.commit()
    assert emulator.files(bucket) == {}


def test_write_new_knows_its_own_first_attempt(bucket, emulator):
    emulator.inject("lose", "upload", times=1)
    assert storage.write_new(f"{bucket}/mine", b"same")
    assert emulator.count("upload") == 2
    emulator.inject("lose", "upload", times=1)
    assert not storage.write_new(f"{bucket}/mine", b"same")


def test_a_long_rewrite_is_followed_to_its_end(bucket, emulator):
    emulator.put(f"{bucket}/a", b"a")
    emulator.rewrite_steps = 3
    storage.link_new(f"{bucket}/a", f"{bucket}/b")
    assert emulator.files(bucket) == {"a": b"a", "b": b"a"}


def test_a_stream_never_mixes_two_generations(bucket, emulator):
    emulator.put(f"{bucket}/a", LARGE)
    stream = storage.open_read(f"{bucket}/a")
    stream.read(10)
    emulator.put(f"{bucket}/a", LARGE[::-1])
    with pytest.raises(StorageError, match="replaced or deleted"):
        stream.read()


@every_action
@pytest.mark.parametrize("effect", [503, "drop"])
def test_what_outlasts_the_retries_is_a_storage_error(
    bucket, emulator, monkeypatch, action, effect
):
    monkeypatch.setenv("FOLDPACK_RETRY_SECONDS", "0.03")
    emulator.inject(effect)
    with pytest.raises(StorageError, match="retries didn't help"):
        action(bucket)


@every_action
def test_a_missing_bucket_is_not_a_missing_file(emulator, action):
    with pytest.raises(StorageError, match="there is no bucket gs://absent"):
        action("gs://absent/data")


@every_action
def test_a_denial_names_the_role_and_is_not_retried(bucket, emulator, action):
    emulator.inject(403)
    with pytest.raises(StorageError, match=r"(?s)permission denied.*roles/storage\.object"):
        action(bucket)
    assert emulator.count() == 1


def test_check_writable(bucket, emulator):
    with pytest.raises(InputError, match=r"(?s)no bucket gs://to-be-made.*--create-bucket"):
        storage.check_writable("gs://to-be-made/out")
    storage.check_writable("gs://to-be-made/out", create_bucket=True, project="my-project")
    assert storage.is_folder("gs://to-be-made")
    emulator.inject(403, "start")
    with pytest.raises(InputError, match=f"can't write {bucket}: permission denied"):
        storage.check_writable(bucket)


def test_missing_credentials_say_how_to_log_in(monkeypatch, tmp_path):
    monkeypatch.delenv("STORAGE_EMULATOR_HOST", raising=False)
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(tmp_path / "absent.json"))
    with pytest.raises(StorageError, match=r"(?s)absent.json holds no .*application-default login"):
        gcs.CloudStorage.of_this_process()


def test_a_public_bucket_needs_no_credentials(bucket, emulator, monkeypatch):
    class Redirected(gcs.Client):
        def __init__(self, **settings):
            super().__init__(**settings, client_options={"api_endpoint": emulator.url})

    def find_none(**_):  # the real search can end at the metadata address
        raise DefaultCredentialsError

    emulator.put(f"{bucket}/a", b"a")
    monkeypatch.delenv("STORAGE_EMULATOR_HOST")
    monkeypatch.delenv("GOOGLE_APPLICATION_CREDENTIALS", raising=False)
    monkeypatch.setattr("google.auth.default", find_none)
    monkeypatch.setattr(gcs, "Client", Redirected)
    assert [storage.read(file.path) for file in storage.walk(bucket)] == [b"a"]
    emulator.inject(401)
    with pytest.raises(StorageError, match=r"(?s)found no .* the public.*application-default"):
        storage.read(f"{bucket}/a")


def test_stamps_are_generations_and_checksums_are_crc32c(bucket, emulator):
    """Stored indexes hold both, so other values would have a refresh read everything again."""
    generation = emulator.put(path := f"{bucket}/a", b"123456789")["generation"]
    for file in (storage.stat(path), *storage.walk(bucket)):
        assert (file.stamp, file.checksum) == (generation, "4waSgw==")  # e3069283
    assert storage.Crc32c([b"1234", b"56789"]).text == "4waSgw=="


def test_reads_overlap(bucket, emulator):
    emulator.put(f"{bucket}/a", b"a")
    together = threading.Barrier(16, timeout=20)
    emulator.inject(together.wait, "download")
    assert list(storage.overlapped(storage.read, [f"{bucket}/a"] * 32, bucket)) == [b"a"] * 32
    assert not together.broken


def test_each_process_has_its_own_client(bucket, emulator):
    parents = gcs.CloudStorage.of_this_process()
    assert gcs.CloudStorage.of_this_process() is parents

    def child():
        storage.write(
            f"{bucket}/shared", str(gcs.CloudStorage.of_this_process() is parents).encode()
        )

    process = multiprocessing.get_context("fork").Process(target=child)
    process.start()
    process.join()
    assert emulator.files(bucket) == {"shared": b"False"}


@pytest.mark.parametrize("is_busy", [True, False])
def test_a_busy_token_service_is_asked_again(bucket, emulator, monkeypatch, is_busy):
    class SlowToCome(Credentials):
        refusals = 3

        def refresh(self, request):
            self.refusals -= 1
            if self.refusals >= 0:
                raise RefreshError("no token", retryable=is_busy)
            self.token = "made-up"

    emulator.put(f"{bucket}/a", b"a")
    monkeypatch.setattr(gcs, "_credentials", lambda: (SlowToCome(), None))
    monkeypatch.setattr(buckets, "_clients", {})
    if is_busy:
        assert storage.read(f"{bucket}/a") == b"a"
    else:
        with pytest.raises(StorageError, match="refused the credentials"):
            storage.read(f"{bucket}/a")
