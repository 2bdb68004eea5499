import threading
import time

import pytest

from imageshards import blocks, environment
from imageshards.blocks import Block, in_order
from imageshards.steps.cores import threads
from imageshards.steps.cores.threads import Lane, WorkQueue


@pytest.fixture(autouse=True)
def own_pool(monkeypatch):
    monkeypatch.setattr(threads, "BYTES_FOR_A_CORE", 100)
    threads._pool_for.cache_clear()
    yield
    threads._pool_for.cache_clear()


class Gauge:
    def __init__(self):
        self.lock, self.now, self.most = threading.Lock(), 0, 0

    def hold(self, seconds=0.002):
        with self.lock:
            self.now += 1
            self.most = max(self.most, self.now)
        time.sleep(seconds)
        with self.lock:
            self.now -= 1


def test_processes_share_the_cores(monkeypatch):
    monkeypatch.setattr(environment, "usable_cores", lambda: 8)
    assert [environment.threads_for(processes) for processes in (1, 3, 16, None)] == [8, 2, 1, 1]


def test_all_the_bundles_of_a_process_share_one_budget_and_one_item_may_exceed_it():
    gauge, queues = Gauge(), [WorkQueue(cores=1, depth=100) for _ in range(4)]

    def work(number, memory):
        memory.for_pixels(1000 if number % 5 == 0 else 40)
        gauge.hold()
        return number

    for number in range(40):
        queues[number % 4].submit(Lane("storage", 16), lambda memory, n=number: work(n, memory))
    assert sorted(work_queue.take() for work_queue in queues for _ in range(10)) == list(range(40))
    assert gauge.most <= 3
    for work_queue in queues:
        work_queue.close()
    assert queues[0].pool.used == {"files": 0, "pixels": 0}


def test_all_the_bundles_of_a_process_share_its_threads():
    gauge, queues = Gauge(), [WorkQueue(cores=1, depth=100) for _ in range(8)]
    for work_queue in queues * 10:
        work_queue.submit(Lane("storage", 5), lambda memory: gauge.hold())
    for work_queue in queues * 10:
        work_queue.take()
    assert gauge.most <= 5 >= queues[0].pool._threads


def test_a_lane_that_is_stuck_holds_up_no_other():
    work_queue, release = WorkQueue(cores=1, depth=4), threading.Event()
    for _ in range(500):
        work_queue.submit(Lane("slow.example", 2), lambda memory: release.wait())
    for number in range(20):
        work_queue.submit(Lane("quick.example", 2), lambda memory, n=number: n)
    assert sorted(work_queue.take() for _ in range(20)) == list(range(20))
    work_queue.close()
    release.set()


def test_work_waits_for_its_consumer_and_its_error_reaches_it():
    work_queue, started = WorkQueue(cores=1, depth=3), []
    for number in range(50):
        work_queue.submit(Lane("processor", 1), lambda memory, n=number: started.append(n) or 1 / (5 - n))
    assert work_queue.take() == 1 / 5
    time.sleep(0.05)
    assert len(started) <= 5
    with pytest.raises(ZeroDivisionError):
        for _ in range(5):
            work_queue.take()
    work_queue.close()


def test_blocks_too_large_to_sort_in_memory_are_read_once_and_come_in_order(monkeypatch):
    monkeypatch.setattr(blocks, "_SORTED_IN_MEMORY", 30)
    once = (Block([number], order=number // 2) for number in reversed(range(7)))
    assert [sorted(values) for values in in_order(once)] == [[0, 1], [2, 3], [4, 5], [6]]
