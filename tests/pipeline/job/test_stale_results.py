"""Everyday edits that must give new episodes, and files that change while a run reads them."""

import importlib
import os
import shutil
import sys

import pytest

import rollbook as rb
from rollbook.pipeline.job.import_scan import find_imports, package_version
from rollbook.pipeline.job.resolver import Resolver
from rollbook.pipeline.results import runs as records
from rollbook.storage.store import Store

pytestmark = pytest.mark.filterwarnings("ignore:.*exact repeats")

POLICY = """
import os, sys
from pathlib import Path
{top}
def make(**kwargs):
    action = int({action})
    return lambda obs: [action] * len(obs)
"""


@pytest.fixture(autouse=True)
def own_import_path(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))


def resolved(folder, kwargs=None, *, depends_on=(), key=None, target="acts:make"):
    resolver = Resolver(folder, Store.at("runs")).within("datasets.a", key, depends_on)
    return resolver.code(target, kwargs or {}, "datasets.a.policy")


def first_action(kwargs=None, **options):
    policy = {"factory": "acts:make", "kwargs": kwargs or {}}
    return rb.rollout("CartPole-v1", policy, episodes=1, max_steps=2, store="runs", **options)[0]["action"][0]


@pytest.mark.parametrize(
    "line",
    [
        "sys.path.insert(0, 'lib/nets')",
        "sys.path.append(os.path.join(os.path.dirname(os.path.abspath(__file__)), 'lib', 'nets'))",
        "ROOT = Path(__file__).resolve().parents[0]\nsys.path.insert(0, str(ROOT / 'lib/nets'))",
        "sys.path = [f'{Path(__file__).parent}/lib/nets'] + sys.path",
        "sys.path += [os.getcwd() + '/lib/nets']",
        "import set_up",
    ],
)
def test_a_module_behind_an_edit_of_sys_path_counts(line, write, folder):
    write("acts.py", POLICY.format(top=f"{line}\nimport far", action="far.A"))
    write("set_up.py", "import site; site.addsitedir('lib/nets')")
    write("lib/nets/far.py", "A = 0")
    assert find_imports("acts", folder).modules["far"].source == b"A = 0"
    if "set_up" in line:
        assert first_action() == 0
        write("lib/nets/far.py", "A = 1")
        assert first_action() == 1


def test_a_folder_on_sys_path_that_cannot_be_told_is_warned_of(write, folder):
    write("acts.py", POLICY.format(top="sys.path.insert(0, 'bil'[::-1])\nimport far_away", action="0"))
    warnings = []
    Resolver(folder, Store.at("runs"), warn=warnings.append).code("acts:make", {}, "policy")
    assert ["imports far_away" in warning for warning in warnings] == [True]


def test_an_upgrade_of_an_imported_package_counts(write, folder):
    write("acts.py", POLICY.format(top="import netlib", action="0"))
    write("site-packages/netlib/__init__.py", "")
    sys.path.append(str(folder / "site-packages"))

    def key(version):
        write("site-packages/netlib-1.dist-info/METADATA", f"Name: netlib\nVersion: {version}\n")
        importlib.invalidate_caches()
        package_version.cache_clear()
        return resolved(folder).key

    assert key("1.0") == key("1.0") != key("2.0")


@pytest.mark.parametrize("how", [{"kwargs": {"dir": "data"}}, {"depends_on": ["data"]}, {"depends_on": ["data/*/*"]}])
def test_a_move_between_subfolders_counts(how, write, folder):
    write("acts.py", "")
    write("data/test/other", "1")
    moved = write("data/train/map", "0")
    before = resolved(folder, **how).key
    os.renames(moved, "data/valid/map")
    assert resolved(folder, **how).key != before


@pytest.mark.parametrize("how", [{"kwargs": {"dir": "data"}}, {"depends_on": ["data"]}])
def test_hidden_files_count_but_not_litter(how, write, folder):
    write("acts.py", "")
    write("data/.hydra/config.yaml", "0")
    before = resolved(folder, **how).key
    for litter in (".DS_Store", ".git/index", ".w.swp", ".ipynb_checkpoints/a", "._w", ".env"):
        write(f"data/{litter}", "x")
    assert resolved(folder, **how).key == before
    write("data/.hydra/config.yaml", "1")
    assert resolved(folder, **how).key != before


@pytest.mark.parametrize("spelling", ["$MODELS/w.npy", "${MODELS}/w.npy", "URL"])
def test_other_spellings_of_a_path_count(spelling, write, folder, monkeypatch):
    monkeypatch.setenv("MODELS", str(folder / "my models"))
    top = "from urllib.parse import unquote"
    write("acts.py", POLICY.format(top=top, action="Path(unquote(kwargs['w'].removeprefix('file://'))).read_text()"))
    for value in (0, 1):
        path = write("my models/w.npy", str(value))
        assert first_action({"w": path.as_uri() if spelling == "URL" else spelling}) == value


def test_the_users_key_always_counts(write):
    write("acts.py", POLICY.format(top="", action="0"))

    def computed(key):
        dataset = {"env": "CartPole-v1", "policy": "acts:make", "episodes": 1, "key": key}
        return rb.run({"store": "runs", "datasets": {"a": dataset}})["work"]["rollout"]["computed"]

    assert [computed(key) for key in (None, "v1", "v1", "v2")] == [1, 1, 0, 1]


def test_keys_are_those_of_the_first_release(write, folder):
    """The expected keys are what the first release computes for the same files."""
    write("acts.py", "import numpy, gymnasium, helper")
    write("helper.py", "")
    write("data/a.txt", "a"), write("data/b.txt", "b"), write("deep/er/c.txt", "c")
    keys = [
        resolved(folder, {"dir": "deep", "one": "data/a.txt", "all": "data/*.txt", "cost": "$5", "token": "abcd"}).key,
        resolved(folder, depends_on=["data", "data/*.txt", "deep/er/c.txt"]).key,
        resolved(folder, target=len, key="v1").key,
    ]
    assert keys == [
        "7d1c5b422aacb797ebb1d4d91e62c87c",
        "7738f56807c510a3cfa43e61763ba9da",
        "3822a3037ac7fcd932e886edb0d664bd",
    ]


def test_a_fresh_copy_imports_again_and_leaves_the_rest_alone(write, folder, monkeypatch):
    write("acts.py", POLICY.format(top="from late import A", action="A"))
    write("late.py", "import os; A = os.environ['ACTION']")
    code = resolved(folder)
    monkeypatch.setenv("ACTION", "0")
    assert code.build()([0]) == [0]
    monkeypatch.setenv("ACTION", "1")
    assert code.fresh().build()([0]) == [1]
    assert code.build()([0]) == [0]


def test_a_module_that_a_library_lets_register_only_once_runs_again(write, monkeypatch):
    monkeypatch.setattr(os, "registered", [], raising=False)
    top = "if os.registered: raise ValueError('already registered')\nos.registered.append(1)"
    write("acts.py", POLICY.format(top=top, action="1"))
    assert [first_action(seed=seed) for seed in (0, 1)] == [1, 1]


@pytest.mark.parametrize("where", ["threads", "cluster"])
def test_nothing_loaded_serves_the_next_run(where, write, request):
    cluster = request.getfixturevalue("client") if where == "cluster" else None
    top = "from importlib import import_module\nA = (Path(__file__).parent / 'w').read_text()"
    write("acts.py", POLICY.format(top=top, action="A"))
    for value in (0, 1, 0):
        write("w", str(value))
        shutil.rmtree("runs", ignore_errors=True)
        assert first_action(cluster=cluster) == value


MEDDLER = """
import os
from pathlib import Path
def make(weights):
    def act(obs):
        if os.path.exists(trigger := Path(__file__).with_name("trigger")):
            os.remove(trigger)
            {change}
        newest = max(Path(weights).glob("*.txt")) if os.path.isdir(weights) else Path(weights)
        return [int(newest.read_text())] * len(obs)
    return act
"""
CHANGES = {
    "rewritten": ("ckpt/1.txt", "Path(weights).write_text('1')"),
    "time kept": (
        "ckpt/1.txt",
        "s = os.stat(weights); Path(weights).write_text('1'); os.utime(weights, ns=(0, s.st_mtime_ns))",
    ),
    "later checkpoint": ("./ckpt", "Path(weights, '2.txt').write_text('1')"),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_file_that_changes_during_a_run_is_never_stored_under_the_old_key(change, write, folder):
    weights, line = CHANGES[change]
    write("acts.py", MEDDLER.format(change=line))
    write("ckpt/1.txt", "0"), write("trigger", "")
    with pytest.raises(rb.RunError, match=r"[12]\.txt, which has changed since the run began"):
        first_action({"weights": weights})
    shutil.rmtree("ckpt")
    write("ckpt/1.txt", "0")
    assert first_action({"weights": weights}) == 0


def test_a_change_in_the_middle_of_a_shard_stores_nothing(write, folder):
    write(
        "acts.py",
        """
        from pathlib import Path
        def make(weights):
            def act(obs):
                if list(Path(weights).parent.glob("runs/store.json")):
                    Path(weights).write_text("1")
                return [int(Path(weights).read_text())] * len(obs)
            return act
        """,
    )
    write("w.txt", "0")
    with pytest.raises(rb.RunError, match="has changed since the run began"):
        first_action({"weights": "w.txt"})
    assert not list(folder.glob("runs/shards/*"))


def test_logs_and_source_may_change_during_a_run(write):
    action = "[Path(kwargs['dir'], n).write_text('more') for n in ('a.log', 'b.log', '../acts.py')] and 1"
    write("acts.py", POLICY.format(top="", action=action))
    write("out/a.log", "")
    assert first_action({"dir": "out"}) == 1


def test_runs_keep_their_order_when_the_clock_steps_back(write, cli, monkeypatch):
    job = "store: runs\ndatasets: {{a: {{env: CartPole-v1, policy: random, episodes: 2}}}}\n"
    job += "require: [{{dataset: a, metric: PERFORMANCE/return_mean, at_least: {}}}]"
    assert cli("run", write("job.yaml", job.format(1))).returncode == 0
    monkeypatch.setattr(records, "now", lambda: "2020-01-01T00:00:00.000000+00:00")
    assert cli("run", write("job.yaml", job.format(1000))).returncode == 3
    assert cli("status", "runs").returncode == 3


def test_a_replaced_checkpoint_fails_alone(write, folder):
    action = "Path('ckpt/2.txt').write_text('1') and Path(kwargs['w']).read_text()"
    write("acts.py", POLICY.format(top="", action=action))
    write("ckpt/1.txt", "0"), write("ckpt/2.txt", "0")
    with pytest.raises(rb.RunError, match=r"2\.txt, which has changed") as caught:
        first_action({"w": "ckpt/{step}.txt"})
    assert list(caught.value.result["datasets"]) == ["default/step=1"]
