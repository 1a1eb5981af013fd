"""How much of reading a flat folder in a bucket is serial, when every request takes longer.

The bucket is an emulator on loopback, which also holds the work files. Tasks run one at a time,
so that each can be timed. With enough workers, a round takes as long as its longest task.
"""

import bisect
import dataclasses
import functools
import os
import time
import uuid
from collections.abc import Callable
from typing import Any
from unittest import mock

from foldpack.planning import labels, sources
from foldpack.planning.matching.files import list_files
from foldpack.planning.sources.protocol import SourceSpec
from foldpack.planning.work_files import Workspace
from foldpack.records.options import Options
from tests.support import emulator as emulation

_FOLDER = "images/"


def _handler(names: list[str], described: dict[str, Any]) -> type:
    """The emulator would sort all its objects for each page, so these are only names."""
    facts = {key: described[key] for key in ("size", "generation", "crc32c", "updated")}

    class Handler(emulation._Handler):
        def on_list(self, response: Any) -> None:
            if not self.name.startswith(_FOLDER):
                return super().on_list(response)
            start = max(self.name, self.query.get("startOffset", ""))
            end = min(self.name + "~", self.query.get("endOffset", "~"))
            first = int(self.query.get("pageToken", bisect.bisect_left(names, start)))
            last = bisect.bisect_left(names, end)
            stop = min(last, first + min(1000, int(self.query.get("maxResults", 1000))))
            page = {"items": [facts | {"name": name} for name in names[first:stop]]}
            return response.json(page | ({"nextPageToken": str(stop)} if stop < last else {}))

    return Handler


def _new_path(root: str, stem: str) -> str:
    return f"{root}/work/{stem}-{uuid.uuid4().hex}"


def _read(emulator: emulation.Emulator, root: str, spec: SourceSpec) -> dict[str, Any]:
    def timed(step: Callable[[], Any], costs: list[tuple[float, int]]) -> Any:
        start, before = time.perf_counter(), len(emulator.requests)
        result = step()
        costs.append((time.perf_counter() - start, len(emulator.requests) - before))
        return result

    emulator.requests.clear()
    spec = dataclasses.replace(spec, work=Workspace(functools.partial(_new_path, root)))
    central: list[tuple[float, int]] = []
    each: list[list[tuple[float, int]]] = []

    def fanned_out(
        function: Callable[[Any], Any], plan: Callable[[], Any]
    ) -> tuple[Any, list[Any]]:
        state, tasks = timed(plan, central)
        each.extend([[]] if tasks else [])
        return state, [timed(functools.partial(function, task), each[-1]) for task in tasks]

    scanned = fanned_out(labels.scan, lambda: labels.find_source(sources.recognise(spec)))
    listed = fanned_out(list_files, lambda: labels.read_rows(*scanned))
    matched, _ = timed(lambda: labels.match_files(*listed), central)
    return {
        "rows": matched.rows.rows,
        "requests": emulator.count(),
        "list_requests": emulator.count("list"),
        "serial_requests": sum(requests for _, requests in central),
        "serial_seconds": round(sum(seconds for seconds, _ in central), 1),
        "tasks": [len(costs) for costs in each],
        "task_seconds": [round(sum(seconds for seconds, _ in costs), 1) for costs in each],
        "longest_task_seconds": [round(max(costs)[0], 1) for costs in each],
    }


def measure(images: int = 500_000, delay: float = 0.03) -> dict[str, dict[str, Any]]:
    """Once with a table that names the images, and once with labels from their names."""
    emulator = emulation.Emulator()
    try:
        root = emulator.new_bucket()
        names = [f"{_FOLDER}{number:08}.jpg" for number in range(images)]
        first = emulator.put(f"{root}/{names[0]}", b"image")
        emulator._server.RequestHandlerClass = _handler(names, first)
        rows = "".join(f"{name.removeprefix(_FOLDER)},{name[-5]}\n" for name in names)
        emulator.put(f"{root}/train.csv", f"image_id,label\n{rows}".encode())
        emulator.delay, folder = delay, f"{root}/images"
        specs = {
            "table": SourceSpec(f"{root}/train.csv", Options.parse(images=folder)),
            "folder": SourceSpec(folder, Options.parse(label_pattern=r"(\d)\.jpg")),
        }
        settings = {"STORAGE_EMULATOR_HOST": emulator.url, "NO_GCE_CHECK": "true"}
        with mock.patch.dict(os.environ, settings):
            return {name: _read(emulator, root, spec) for name, spec in specs.items()}
    finally:
        emulator.close()
        emulator.store.wipe()
