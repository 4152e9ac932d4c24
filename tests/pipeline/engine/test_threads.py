"""The default scheduler's use of threads."""

import importlib
import re
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from types import SimpleNamespace

from rollbook.pipeline.engine.graph import Work
from rollbook.pipeline.engine.schedulers import waiting
from rollbook.pipeline.engine.schedulers.base import Needs
from rollbook.pipeline.engine.schedulers.threads import Threads
from rollbook.pipeline.job.import_scan import find_imports


def threads_used(call, kind, count):
    def task():
        call()
        return threading.current_thread()

    works = [Work(f"{number:032x}", task, kind=kind) for number in range(count)]
    return {done.value for done in Threads(4).execute([works], lambda episodes, steps: None, Needs()).values()}


def test_all_rollouts_share_one_thread_which_then_ends():
    [thread] = threads_used(partial(time.sleep, 0.002), "rollout", 24)
    assert not thread.is_alive()


def test_other_tasks_run_side_by_side_on_no_more_threads_than_asked_for():
    threads = threads_used(threading.Barrier(4, timeout=30).wait, "reduce", 24)
    assert len(threads) == 4
    assert not any(thread.is_alive() for thread in threads)


def test_overlapping_runs_clear_the_import_caches_one_at_a_time(monkeypatch, tmp_path):
    inside, crowds = [], []

    def invalidate():
        inside.append(None)
        time.sleep(0.01)
        crowds.append(len(inside))
        inside.pop()

    monkeypatch.setattr(importlib, "invalidate_caches", invalidate)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(find_imports, ["json"] * 8, [tmp_path] * 8))
    assert crowds == [1] * 8


def test_a_task_that_shows_no_progress_is_named(monkeypatch):
    monkeypatch.setattr(waiting, "STALL_SECONDS", 0.05)
    noted, notes = threading.Event(), []

    def note(message):
        notes.append(message)
        noted.set()

    work = Work("key", partial(noted.wait, 60), kind="rollout")
    assert Threads(1, note).execute([[work]], lambda episodes, steps: None, Needs())["key"].value
    assert re.match(r"waiting for a `rollout` task.* at line \d+ of .*\.py.*`timeout`", notes[0])


def test_time_for_which_the_process_was_suspended_is_not_a_standstill(monkeypatch):
    clock, thread = iter([0, 1, 2, 3600, 3601]), threading.current_thread()

    def monotonic():  # An earlier test's watcher may still be running.
        return next(clock) if threading.current_thread() is thread else time.monotonic()

    monkeypatch.setattr(waiting, "time", SimpleNamespace(monotonic=monotonic))
    standstill = waiting.Unchanged(longest_gap=2)
    assert [standstill.seconds(value) for value in "aaab"] == [0, 1, 3, 0]
