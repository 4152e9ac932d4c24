"""Rollbook leaves its caller's process as it found it."""

import ctypes
import os
import threading

import pytest

import rollbook as rb
from rollbook.testing import get_cliff_walking_wall_policy_and_data


@pytest.mark.filterwarnings("ignore::rollbook.RollbookWarning")
@pytest.mark.parametrize("how", ["class", "function"])
def test_torch_keeps_its_threads(how):
    import torch

    policy, batch, _, _ = get_cliff_walking_wall_policy_and_data(4, 0.99, 0.2, seed=0)
    seen, before = [], torch.get_num_threads()

    def target(obs):
        seen.append(torch.get_num_threads())
        return policy(obs)

    torch.set_num_threads(3)
    try:
        if how == "class":
            rb.ImportanceSampling(target).estimate(batch)
        else:
            rb.rollout(rb.testing.CliffWalkingWall, target, episodes=2)
        later = threading.Thread(target=lambda: seen.append(torch.get_num_threads()))
        later.start()
        later.join()
        assert (set(seen[:-1]), seen[-1], torch.get_num_threads()) == ({1}, 3, 3)
    finally:
        torch.set_num_threads(before)


def threads_may_have_their_own_folder():
    results = []
    thread = threading.Thread(target=lambda: results.append(getattr(ctypes.CDLL(None), "unshare", abs)(0x200)))
    thread.start()
    thread.join()
    return results == [0]


@pytest.mark.skipif(not threads_may_have_their_own_folder(), reason="this system has one working folder a process")
def test_a_job_loads_in_its_own_folder_and_other_threads_stay_in_theirs(write, folder):
    write("jobs/job.yaml", "{store: s, datasets: {a: {env: CartPole-v1, policy: 'me:make', episodes: 2}}}")
    write("jobs/action.txt", "1")
    write(
        "jobs/me.py",
        """
        import time
        import numpy as np

        def make():
            time.sleep(0.2)
            action = int(open("action.txt").read())
            return lambda obs: np.full(len(obs), action)
        """,
    )
    seen, done = set(), threading.Event()

    def watch():
        while not done.wait(0.005):
            seen.add(os.getcwd())

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        rb.run("jobs/job.yaml")
    finally:
        done.set()
        watcher.join()
    assert seen == {str(folder)}
    assert set(rb.open_dataset("jobs/s", "a").load()["action"]) == {1}
