"""However code reaches a file or a module, a change to it gives new episodes."""

import importlib
import os
import sys

import gymnasium
import pytest

import rollbook as rb

pytestmark = pytest.mark.filterwarnings("ignore:.*exact repeats", "ignore:.*Overriding environment")

POLICY = """
import functools, glob, importlib, pkgutil
import numpy as np
from pathlib import Path
{top}
def make(**kwargs):
    action = int({action})
    return lambda obs: np.full(len(obs), action)
"""
ENVIRONMENT = """
import gymnasium
class Once(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Discrete(2)
    def reset(self, seed=None, options=None):
        return 0, dict()
    def step(self, action):
        return 0, {}, True, False, dict()
"""
CACHED = "read = functools.cache(lambda path: Path(path).read_text())"

# The module's top, its action, its arguments, and the file that changes.
ROUTES = {
    "cached read": (CACHED, "read(kwargs['weights'])", {"weights": "w.txt"}, "w.txt"),
    "no suffix": ("", "Path(kwargs['path'] + '.zip').read_text()", {"path": "model"}, "model.zip"),
    "pattern": ("", "Path(*glob.glob(kwargs['nets'])).read_text()", {"nets": "real/*.pt"}, "real/a.pt"),
    "linked folder": ("", "Path(kwargs['dir'], 'latest/a').read_text()", {"dir": "links"}, "real/a"),
    "reference": ("", "pkgutil.resolve_name(kwargs['net'])", {"net": "nets:A"}, "nets.py"),
    "dotted name": ("", "pkgutil.resolve_name(kwargs['net'])", {"net": "parts.nets.A"}, "parts/nets.py"),
    "import_module": ("", "importlib.import_module('nets').A", {}, "nets.py"),
}


def first_action(kwargs, **options):
    data = rb.rollout("CartPole-v1", {"factory": "acts:make", "kwargs": kwargs}, episodes=1, store="runs", **options)
    return data[0]["action"][0]


@pytest.mark.parametrize("route", ROUTES)
def test_a_change_is_noticed(route, write, folder):
    top, action, kwargs, file = ROUTES[route]
    write("acts.py", POLICY.format(top=top, action=action))
    (folder / "links").mkdir()
    os.symlink("../real", "links/latest")
    os.symlink(".", "links/loop")
    for value in (0, 1):
        write(file, f"A = {value}" if file.endswith(".py") else str(value))
        assert first_action(kwargs) == value


def test_weights_read_on_import_are_warned_of_until_they_are_listed(write):
    write("acts.py", POLICY.format(top="A = Path('best.pt').read_text()", action="A"))
    write("best.pt", "0")
    with pytest.warns(rb.RollbookWarning, match="names best.pt.*depends_on"):
        assert first_action({}) == 0
    for value in (1, 0):
        write("best.pt", str(value))
        assert first_action({}, depends_on="best.pt") == value


def test_the_jobs_own_folder_is_warned_of(write):
    write("acts.py", POLICY.format(top="", action="1"))
    with pytest.warns(rb.RollbookWarning, match="model_dir: .*depends_on"):
        assert first_action({"model_dir": "."}) == 1


def test_the_order_of_a_mapping_counts(write):
    write("acts.py", POLICY.format(top="", action="[*kwargs['ranks'].values()][0]"))
    assert [first_action({"ranks": ranks}) for ranks in ({"a": 0, "b": 1}, {"b": 1, "a": 0})] == [0, 1]


def test_an_environment_registered_by_its_entry_point(write):
    write("mazes/__init__.py", "import gymnasium; gymnasium.register('Once-v0', entry_point='mazes.core:Once')")
    for reward in (1, 2):
        write("mazes/core.py", ENVIRONMENT.format(reward))
        assert rb.rollout("mazes:Once-v0", "random", episodes=1, store="runs")[0]["reward"].tolist() == [reward]


def test_the_users_own_reload_reads_the_file(write, folder, monkeypatch):
    monkeypatch.syspath_prepend(folder)
    write("acts.py", POLICY.format(top="", action="0"))
    assert first_action({}) == 0
    write("acts.py", POLICY.format(top="", action="1"))
    assert importlib.reload(importlib.import_module("acts")).make()([0]).tolist() == [1]
    write("acts.py", POLICY.format(top="", action="0"))
    assert first_action({"other": 1}) == 0


def test_jobs_with_equal_module_names_keep_their_own_late_imports(write, folder, monkeypatch):
    for action in (0, 1):
        write(f"{action}/late.py", f"A = {action}")
        write(f"{action}/acts.py", "def make():\n    return lambda obs: [__import__('late').A] * len(obs)")
    for seed, action in enumerate((0, 1, 0)):
        monkeypatch.chdir(folder / str(action))
        assert first_action({}, seed=seed) == action


def test_a_date_is_a_name(write):
    job = write(
        "job.yaml", "store: 2024-01-01\ndatasets: {2024-01-02: {env: CartPole-v1, policy: random, episodes: 1}}"
    )
    assert list(rb.run(job)["datasets"]) == ["2024-01-02"]


def test_pasted_spaces_are_named(write):
    with pytest.raises(rb.InputError, match=r"line 2.*no-break spaces"):
        rb.run(write("job.yaml", "store:\xa0runs\ndatasets: {}"))


def test_a_file_in_place_of_a_module_is_told_its_reference(folder):
    with pytest.raises(rb.InputError, match=r"Write agents\.acts:make\."):
        rb.rollout("CartPole-v1", {"factory": "agents/acts.py:make"}, episodes=1)


def test_an_entry_point_in_the_script_is_live(folder, monkeypatch):
    gymnasium.register("Script-v0", entry_point="__main__:Once")
    for reward in (1, 2):
        exec(ENVIRONMENT.format(reward), defined := {})
        monkeypatch.setattr(sys.modules["__main__"], "Once", defined["Once"], raising=False)
        assert rb.rollout("Script-v0", "random", episodes=1, store="runs")[0]["reward"].tolist() == [reward]


def test_a_reference_into_the_script_reaches_workers(folder, monkeypatch, client):
    monkeypatch.setattr(sys.modules["__main__"], "make", lambda: lambda obs: [1] * len(obs), raising=False)
    data = rb.rollout("CartPole-v1", {"factory": "__main__:make"}, episodes=1, cluster=client)
    assert set(data[0]["action"]) == {1}
