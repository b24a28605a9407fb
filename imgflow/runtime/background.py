"""Work that only the host has to do, such as writing files, while the device goes on."""

from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import copy_context


class Background:
    """Does its jobs one after another, in order. None runs after one has failed."""

    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1)
        self._jobs: deque[Future[None]] = deque()
        self.failed = False

    def submit(self, job: Callable[[], object]) -> None:
        def unless_failed() -> None:
            try:
                if not self.failed:
                    job()
            except BaseException:
                self.failed = True
                raise

        self._jobs.append(self._thread.submit(copy_context().run, unless_failed))
        while self._jobs and self._jobs[0].done() and not self._jobs[0].exception():
            self._jobs.popleft()

    def wait(self) -> None:
        """Until all are done. It raises what stopped one."""
        while self._jobs:
            self._jobs.popleft().result()

    def close(self) -> None:
        self._thread.shutdown()
        self.wait()
