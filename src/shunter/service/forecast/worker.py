"""The process that makes the forward runs, so that they never hold the service's interpreter."""

import gc
import os
import pickle
import subprocess
import sys
import traceback
from collections.abc import Callable
from contextlib import suppress
from threading import Timer
from typing import TypeVar

from shunter.service.forecast.inputs import ForecastInput

_PATIENCE_S = 60.0
"""Work is bounded by counting. This is for a policy whose single pass does not end."""

_NICENESS = 5

Answer = TypeVar("Answer")


class WorkerFailed(Exception):
    """The worker gave no answer."""


class Worker:
    """The process, for one thread. It starts when first asked, and again after a failure."""

    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        self.is_dismissed = False

    def ask(self, work: Callable[[ForecastInput], Answer], inputs: ForecastInput) -> Answer:
        if not self._process or self._process.poll() is not None:
            self.close()
            # -P keeps the working directory off the path, as the service may be root.
            command = [sys.executable, "-P", "-c", f"from {__name__} import serve; serve()"]
            pipe = subprocess.PIPE
            self._process = subprocess.Popen(command, stdin=pipe, stdout=pipe, process_group=0)
        process = self._process
        assert process.stdin and process.stdout
        if self.is_dismissed:
            raise WorkerFailed("the service is stopping")
        watchdog = Timer(_PATIENCE_S, process.kill)
        watchdog.daemon = True
        watchdog.start()
        try:
            process.stdin.write(pickle.dumps((work, inputs)))
            process.stdin.flush()
            answer: Answer | WorkerFailed = pickle.load(process.stdout)
        except (OSError, EOFError, pickle.UnpicklingError) as error:
            self.close()
            raise WorkerFailed("the forecast's process ended without an answer") from error
        finally:
            watchdog.cancel()
        if isinstance(answer, WorkerFailed):
            raise answer
        return answer

    def dismiss(self) -> None:
        """From any thread. The question under way fails, and so does every later one."""
        self.is_dismissed = True
        if process := self._process:
            process.kill()

    def close(self) -> None:
        process, self._process = self._process, None
        if process:
            with suppress(BrokenPipeError), process:
                process.kill()
            process.wait()


def serve() -> None:
    """Ends when its pipes close, so it does not outlive a service that was killed."""
    os.nice(_NICENESS)
    gc.set_threshold(200_000, 50, 100)
    questions, answers = sys.stdin.buffer, os.fdopen(os.dup(1), "wb")
    # Whatever a plug-in prints must stay out of the answers.
    os.dup2(2, 1)
    with suppress(EOFError, BrokenPipeError, pickle.UnpicklingError), answers:
        while True:
            work, inputs = pickle.load(questions)
            try:
                answer = work(inputs)
            except Exception:
                answer = WorkerFailed(traceback.format_exc())
            answers.write(pickle.dumps(answer))
            answers.flush()
