"""The threads that talk to the cluster. All that they learn reaches one thread, in order."""

from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from threading import Event, Thread
from typing import Any, TypeVar

from shunter.backends.kubernetes.client.api import Api
from shunter.backends.kubernetes.client.lease import Lease
from shunter.backends.kubernetes.client.watch import Watch, WatchUpdate
from shunter.backends.site import LeadershipLost
from shunter.formats.kubernetes import Json

Result = TypeVar("Result")

WORKERS = 16
_GATHER_S = 0.03
"""SiteReport comes pod by pod, and each pass costs a commit."""


class Connection:
    """Without a lease, as in shadow mode, it waits for none."""

    def __init__(self, api: Api, lease: Lease | None) -> None:
        self.api = api
        self.closing = Event()
        self._lease = lease
        self._watches: dict[str, Watch[Any]] = {}
        self._inbox: deque[Callable[[], None]] = deque()
        self._stirred, self._woken = Event(), Event()
        self._pool = ThreadPoolExecutor(WORKERS, "kubernetes")
        self._renewer = self._spawn(partial(lease.run, self.closing)) if lease else None

    def watch(
        self,
        plural: str,
        read: Callable[[Json], Result],
        hear: Callable[[WatchUpdate[Result]], None],
    ) -> None:
        watch = Watch(self.api, f"/api/v1/{plural}", read, partial(self._post, hear))
        self._watches[plural] = watch

        def follow() -> None:
            # Only a list made after the election has all that the last leader bound.
            if self._lease:
                self._lease.won.wait()
            watch.run(self.closing)

        self._spawn(follow)

    def ask(self, work: Callable[[], Result], hear: Callable[[Result], None]) -> None:
        self._pool.submit(self._guarded, lambda: self._post(hear, work()))

    def trouble(self) -> str:
        """Why what is known of the cluster is not to be acted on, if so."""
        if self._lease and not self._lease.is_held:
            return self._lease.trouble or "the Lease was not renewed in time"
        for plural, watch in self._watches.items():
            if not watch.is_current:
                return f"its watch of {plural} is behind: {watch.trouble or 'it is resuming'}"
        return ""

    def may_write(self) -> bool:
        return bool(self._lease and self._lease.is_held) and not self.closing.is_set()

    def sleep(self, timeout_s: float) -> None:
        if self._stirred.wait(timeout_s):
            self._woken.wait(min(_GATHER_S, timeout_s))
        self._woken.clear()
        self._stirred.clear()

    def deliver(self) -> None:
        if self._lease and self._lease.is_lost:
            raise LeadershipLost("another scheduler has taken the Lease")
        for _ in range(len(self._inbox)):
            self._inbox.popleft()()

    def wake(self) -> None:
        self._woken.set()
        self._stirred.set()

    def close(self) -> None:
        self.closing.set()
        self._pool.shutdown(cancel_futures=True)
        if self._lease and self._renewer:
            self._renewer.join()
            self._lease.release()
            self._lease.won.set()
        self.api.close()

    def _post(self, hear: Callable[[Result], None], result: Result) -> None:
        self._inbox.append(partial(hear, result))
        if not self._stirred.is_set():
            self._stirred.set()

    def _spawn(self, work: Callable[[], None]) -> Thread:
        thread = Thread(target=self._guarded, args=(work,), daemon=True)
        thread.start()
        return thread

    def _guarded(self, work: Callable[[], None]) -> None:
        """A thread that died in silence would leave the scheduler blind."""
        try:
            work()
        except Exception as error:
            self._post(_raise, error)


def _raise(error: Exception) -> None:
    raise error
