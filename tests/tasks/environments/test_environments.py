"""How a job's `env` becomes an environment."""

import importlib.util
import sys
import warnings

import numpy as np
import pytest
from toys import Counter

import rollbook as rb
from rollbook.pipeline.job import import_scan, resolver

TOYS = """
    import gymnasium as gym
    from toys import Counter

    gym.register("Counting-v2", entry_point="my_toys:Counter")

    def scaled(env, factor):
        return gym.wrappers.TransformReward(env, lambda reward: factor * reward)

    def shifted(env):
        return gym.wrappers.TransformReward(env, lambda reward: reward + 1)
"""


def test_wrappers_apply_in_order_and_count_in_the_key(write):
    write("my_toys.py", TOYS)
    scaled = {"factory": "my_toys:scaled", "kwargs": {"factor": 10}}
    for wrappers, rewards in [([scaled, "my_toys:shifted"], [11, 21, 31]), (["my_toys:shifted", scaled], [20, 30, 40])]:
        data = rb.rollout({"id": "my_toys:Counting-v2", "wrappers": wrappers}, "random", episodes=1, store="store")
        assert data[0]["reward"].tolist() == rewards


@pytest.mark.parametrize("name", ["Countng-v2", "Counting-v3", "Toys/Counting-v2"])
def test_an_unknown_id_in_a_module_gets_the_nearest_name(write, name):
    write("my_toys.py", TOYS)
    with pytest.raises(rb.InputError, match=f"my_toys registers no environment '{name}'. Did you mean 'Counting-v2'"):
        rb.rollout(f"my_toys:{name}", "random", episodes=1)


@pytest.mark.skipif(not importlib.util.find_spec("icu_sepsis"), reason="needs icu-sepsis")
def test_an_id_in_a_package_counts_that_packages_version(folder, monkeypatch):
    def version():
        return rb.rollout("icu_sepsis:Sepsis/ICU-Sepsis-v2", "random", episodes=1, store="store").version

    assert [version(), version()] == [1, 1]
    real = import_scan.package_version
    monkeypatch.setattr(resolver, "package_version", lambda name: "99" if name == "icu_sepsis" else real(name))
    assert version() == 2


def test_a_missing_simulator_names_its_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "highway_env", None)
    monkeypatch.setattr(import_scan, "_find_top", lambda name, folder: None)
    with pytest.raises(rb.InputError, match=r"pip install 'rollbook\[highway\]'"):
        rb.rollout("highway_env:highway-v0", "random", episodes=1)


@pytest.mark.parametrize("wrappers", [[], ["gymnasium.wrappers:FlattenObservation"]])
@pytest.mark.parametrize(("max_steps", "length"), [(None, 9), (4, 4), (9, 9), (30, 9)])
def test_the_lower_limit_holds_and_an_idle_max_steps_is_warned_of(wrappers, max_steps, length):
    env = {"id": "Pendulum-v1", "kwargs": {"max_episode_steps": 9}, "wrappers": wrappers}
    with warnings.catch_warnings(record=True, action="always") as heard:
        data = rb.rollout(env, "random", episodes=2, max_steps=max_steps)
    np.testing.assert_array_equal(data.load()["length"], length)
    assert data.load()["truncated"].all()
    assert any("after 9 steps, so it has no effect" in str(w.message) for w in heard) == (max_steps == 30)


def test_an_instance_is_left_open_and_cannot_be_made_afresh():
    env = Counter()
    env.close = lambda: pytest.fail("it is the user's to close")
    assert rb.rollout(env, "random", episodes=5).steps == 15
    with pytest.raises(rb.InputError, match="`fresh_env` needs a function"):
        rb.rollout(env, "random", episodes=5, fresh_env=True)
