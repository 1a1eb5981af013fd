"""Waiting for a submitted job, and finding out why it failed.

Beam's `wait_until_finish` keeps a thread polling after Ctrl-C, and gives only the last error.
"""

import functools
import re
import time
from collections.abc import Callable
from typing import Any

from google.api_core import exceptions, retry

from foldpack.records.errors import FoldpackError
from foldpack.runners import failure

_ENDED = {"DONE", "FAILED", "CANCELLED", "UPDATED", "DRAINED"}
_FIRST_PAUSE, _LONGEST_PAUSE = 0.25, 15.0
_REASON_SECONDS = 30  # messages can lag behind the job's state
# Beam retries the service's own faults, but not an answer that says to ask less often.
_patiently = retry.Retry(
    retry.if_exception_type(exceptions.TooManyRequests), _FIRST_PAUSE, maximum=60, timeout=3600
)
_LOST_WORKER = re.compile(
    r"lost contact|out of memory|\boom\b|harness.*disconnected|MemoryError", re.I
)
_MORE_MEMORY = "a lost worker has usually run out of memory: try --machine_type n2-highmem-4"


class RemoteJob:
    def __init__(self, client: Any, id_: str, project: str, region: str) -> None:
        self.client, self.id = client, id_  # Beam's DataflowApplicationClient, which retries
        jobs = "https://console.cloud.google.com/dataflow/jobs"
        self.link = f"{jobs}/{region}/{id_}?project={project}"
        self._still_running = (
            "the job carries on, and publishes if it succeeds; to stop it, run\n"
            f"  gcloud dataflow jobs cancel {id_} --project {project} --region {region}"
        )

    def wait(self, say: Callable[[str], None]) -> None:
        """Return once the job has succeeded, or raise the reason that it didn't."""
        try:
            state = self._follow(say)
            errors = self._errors() if state == "FAILED" else []
        except KeyboardInterrupt:
            say(self._still_running)
            raise
        except Exception as error:
            cause = f"lost touch with Dataflow: {error}"
            raise FoldpackError(f"{cause}\n  {self._still_running}") from error
        if state == "FAILED":
            raise self._reason(errors)
        if state != "DONE":
            raise FoldpackError(
                f"the Dataflow job was {state.lower()}\n  {self.link}\n"
                "  run again; finished shards are reused"
            )

    def _follow(self, say: Callable[[str], None]) -> str:
        say_once, pause = functools.cache(say), _FIRST_PAUSE
        while True:
            job = _patiently(self.client.get_job)(self.id)
            if (state := str(job.current_state.name).removeprefix("JOB_STATE_")) in _ENDED:
                return state
            # A job that lacks quota waits without failing, and only its messages say so.
            notes = (text for text in self._messages("WARNING") if "Traceback" not in text)
            for line in (f"the job is {state.lower()}", *(f"Dataflow: {text}" for text in notes)):
                say_once(line)
            time.sleep(pause)
            pause = min(pause * 1.3, _LONGEST_PAUSE)

    def _messages(self, importance: str) -> list[str]:
        texts: list[str] = []
        token = None
        while True:
            messages, token = _patiently(self.client.list_messages)(
                self.id, page_token=token, minimum_importance=f"JOB_MESSAGE_{importance}"
            )
            texts += (message.message_text.strip() for message in messages)
            if not token:
                return texts

    def _errors(self) -> list[str]:
        deadline = time.monotonic() + _REASON_SECONDS
        while not (errors := self._messages("ERROR")) and time.monotonic() < deadline:
            time.sleep(1)
        return errors

    def _reason(self, errors: list[str]) -> FoldpackError:
        """The latest error of ours, or else of Python's, or else of the service's."""
        for text in reversed(errors):
            if ours := failure.from_traceback(text):
                return ours
        raised = [failure.exception_line(text) for text in errors if "Traceback" in text]
        causes = raised[-1:] or list(dict.fromkeys(errors))[-3:] or ["it gave no reason"]
        advice = [_MORE_MEMORY] if any(map(_LOST_WORKER.search, errors)) else []
        lines = ["the Dataflow job failed", *causes, *advice, f"logs: {self.link}"]
        return FoldpackError("\n  ".join(lines))
