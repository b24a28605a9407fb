import threading
from contextlib import closing

import pytest

from imgflow.runtime.background import Background


def test_jobs_run_in_order_and_none_after_a_failure():
    background, done = Background(), []
    for divisor in (1, 2, 0, 4):
        background.submit(lambda divisor=divisor: done.append(1 / divisor))
    with pytest.raises(ZeroDivisionError):
        background.close()
    assert done == [1, 0.5] and background.failed


def test_a_jobs_thread_ends_with_it_and_so_keeps_no_openmp_team():
    threads = []
    with closing(Background()) as background:
        background.submit(lambda: threads.append(threading.current_thread()))
        background.wait()
        assert not threads[0].is_alive()
