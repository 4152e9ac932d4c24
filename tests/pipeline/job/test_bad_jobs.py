import pytest

import rollbook as rb
from rollbook.pipeline.job.job import load_job

POLICIES = """
    import numpy as np
    import rollbook as rb

    def probs(row):
        return lambda obs: rb.Categorical(probs=np.tile(row, (len(obs), 1)))

    def bare(row):
        return lambda obs: np.tile(row, (len(obs), 1))

    def transposed():
        return lambda obs: rb.Categorical(probs=np.full((2, len(obs)), 0.5))

    def forgetful():
        return lambda obs: None
"""


def dataset(policy="random", env="CartPole-v1", more="episodes: 2"):
    return f"datasets: {{a: {{env: {env}, policy: {policy}, {more}}}}}\n"


def factory(name, kwargs=""):
    return f'{{factory: "policies:{name}", kwargs: {{{kwargs}}}}}'


BOMB = "a: &a [x, x, x, x, x, x, x, x, x]\n" + "".join(
    f"{n}: &{n} [{', '.join(['*' + p] * 9)}]\n" for p, n in zip("abcdefgh", "bcdefghi", strict=True)
)

CASES = {
    "top key": (dataset() + "metric: {}", ["job.yaml", "unknown key 'metric'", "'metrics'"]),
    "inner key": (dataset(more="episodse: 2"), ["datasets.a", "'episodse'", "'episodes'"]),
    "missing key": (dataset(more="seed: 1"), ["datasets.a", "`episodes` is required"]),
    "zero episodes": (dataset(more="episodes: 0"), ["datasets.a.episodes", "1"]),
    "flag for a number": (dataset(more="episodes: true"), ["datasets.a.episodes", "true"]),
    "choice": (dataset(more="episodes: 2, vectorization: nativ"), ["vectorization", "'native'"]),
    "environment": (dataset(env="Cartpole-v1"), ["datasets.a.env", "'CartPole-v1'"]),
    "environment argument": (dataset(env="{id: CartPole-v1, kwargs: {mass: 1}}"), ["datasets.a.env", "mass"]),
    "not native": (dataset(env="Pendulum-v1", more="episodes: 2, vectorization: native"), ["Pendulum-v1", "vector"]),
    "aggregator": (
        dataset() + "metrics: {m: {of: reward, single_episode: meen}}",
        ["metrics.m.single_episode", "'mean'"],
    ),
    "module": (dataset("'policys:probs'"), ["datasets.a.policy", "'policies'"]),
    "function": (dataset(factory("prob")), ["datasets.a.policy", "'probs'"]),
    "import": (dataset("'broken:make'"), ["datasets.a.policy", "broken.py", "no_such_package"]),
    "argument": (dataset(factory("probs", "rows: [1, 0]")), ["datasets.a.policy", "'row'"]),
    "shape": (dataset(factory("probs", "row: [0.2, 0.3, 0.5]")), ["datasets.a.policy", "(3, 3)", "Discrete(2)"]),
    "transposed": (dataset(factory("transposed")), ["(2, 3)", "needs (3, 2)"]),
    "bare probabilities": (dataset(factory("bare", "row: [0.5, 0.5]")), ["rollbook.Categorical"]),
    "no output": (dataset(factory("forgetful")), ["must be an array of numbers"]),
    "action": (dataset(factory("bare", "row: [2]")), ["action 2", "Discrete(2)"]),
    "nan": (dataset(factory("probs", "row: [.nan, 1]")), ["datasets.a.policy", "NaN"]),
    "sum": (dataset(factory("probs", "row: [0.5, 0.6]")), ["sum to 1.1"]),
    "negative": (dataset(factory("probs", "row: [-0.5, 1.5]")), ["negative"]),
    "target": (
        dataset() + f"estimates: {{e: {{dataset: a, gamma: 1, target: {factory('transposed')}}}}}",
        ["estimates.e.target"],
    ),
    "estimate's dataset": (
        dataset() + "estimates: {e: {dataset: aa, gamma: 1, target: random}}",
        ["estimates.e.dataset", "'a'"],
    ),
    "name": (dataset().replace("{a:", "{../x:"), ["'../x' cannot be a name"]),
    "too many shards": (dataset(more="episodes: 1e9, episodes_per_shard: 1"), ["limit of 100,000"]),
    "syntax": ("datasets:\n\ta: 1", ["job.yaml, line 3"]),
    "repeated key": (dataset() + dataset(), ["line 3", "duplicate key"]),
    "code in YAML": ("datasets: !!python/object/apply:os.getcwd []", ["not valid YAML"]),
    "alias bomb": (BOMB, ["aliases expanded", "limit"]),
    "alias loop": ("datasets: &a {b: *a}", ["aliases expanded"]),
    "nesting": ("datasets: " + "[" * 5000 + "]" * 5000, ["32 levels"]),
    "size": ("#" * 2**20, ["larger than the limit"]),
}


@pytest.mark.parametrize("case", CASES)
def test_bad_input_is_refused_before_any_work(case, write, cli, folder):
    text, expected = CASES[case]
    write("policies.py", POLICIES)
    write("broken.py", "import no_such_package")
    done = cli("run", write("job.yaml", f"store: runs\n{text}"))
    assert (done.returncode, done.stdout, done.stderr.count("error:")) == (2, "", 1), done.stderr
    for words in expected:
        assert words in done.stderr
    assert not (folder / "runs").exists()


CLEAN = """store: rüns
datasets:
  2024:
    env: CartPole-v1
    policy: {factory: random, epsilon: 0.001}
    episodes: 10000
"""


@pytest.mark.parametrize(
    "typed",
    [
        CLEAN.replace("0.001", "1e-3").replace("10000", "10_000").encode(),
        CLEAN.replace("10000", "1e4").encode(),
        CLEAN.replace("\n", "  \r\n").encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        f"---\n{CLEAN}metrics:\n  # speed: {{of: obs}}\n".encode(),
    ],
)
def test_a_job_as_people_type_it_equals_a_clean_one(typed, folder, write):
    (folder / "typed.yaml").write_bytes(typed)
    assert load_job("typed.yaml")[0].model_dump() == load_job(write("clean.yaml", CLEAN))[0].model_dump()


def test_missing_things_are_named(cli, write):
    write("job.yaml", "")
    assert "'job.yaml'" in cli("run", "job.yml").stderr
    assert "is empty" in cli("run", "job.yaml").stderr
    assert "not a Rollbook store" in cli("list", "nowhere").stderr
    rb.rollout("CartPole-v1", "random", episodes=1, store="runs", name="baseline")
    with pytest.raises(rb.InputError, match="Did you mean 'baseline'"):
        rb.open_dataset("runs", "basline")
