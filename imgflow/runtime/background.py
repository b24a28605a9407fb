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
        context = copy_context()

        def unless_failed() -> None:
            try:
                if not self.failed:
                    # A thread that used torch keeps an OpenMP team until it ends. With more of those threads than
                    # cores, OpenMP sleeps between operations, and a step on a CPU takes up to 1.5 times as long.
                    with ThreadPoolExecutor(1) as short_lived:
                        short_lived.submit(context.run, job).result()
            except BaseException:
                self.failed = True
                raise

        self._jobs.append(self._thread.submit(unless_failed))
        while self._jobs and self._jobs[0].done() and not self._jobs[0].exception():
            self._jobs.popleft()

    def wait(self) -> None:
        """Until all are done. It raises what stopped one."""
        while self._jobs:
            self._jobs.popleft().result()

    def close(self) -> None:
        self._thread.shutdown()
        self.wait()
