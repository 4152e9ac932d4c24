"""Two users' jobs on one worker with two threads."""

from concurrent.futures import ThreadPoolExecutor

import pytest

import rollbook as rb

pytestmark = [pytest.mark.cluster, pytest.mark.filterwarnings("ignore:.*exact repeats")]

ACTS = """
import importlib, time
def make():
    def act(obs):
        time.sleep(0.002)  # Lets the other thread in.
        import late
        return [late.A] * len(obs)
    computed = importlib.import_module("comp" + "uted")
    assert computed.A == {0}, "another user's module"
    return act
"""


def test_modules_of_one_name_never_mix(write):
    from distributed import Client, LocalCluster

    jobs = []
    for action in (0, 1):
        write(f"{action}/acts.py", ACTS.format(action))
        write(f"{action}/late.py", f"A = {action}")
        write(f"{action}/computed.py", f"A = {action}")
        dataset = "{env: CartPole-v1, policy: 'acts:make', episodes: 8, episodes_per_shard: 1}"
        jobs.append(write(f"{action}/job.yaml", f"store: runs\nretries: 0\ndatasets: {{a: {dataset}}}"))
    options = {"n_workers": 1, "threads_per_worker": 2, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    users = ThreadPoolExecutor(2)
    with LocalCluster(**options) as cluster, Client(cluster, set_as_default=False) as client, users:
        list(users.map(lambda job: rb.run(job, cluster=client), jobs))
    for action in (0, 1):
        assert {a for episode in rb.open_dataset(f"{action}/runs", "a") for a in episode["action"]} == {action}
