"""How often `seek`'s interval holds, and how many times fewer episodes it takes than plain sampling for ±20%.

`rare_failures.py [STUDIES [SEED [PART...]]]`. Every figure is a count, so the machine's load changes none.
The parts are `tuned`, `unseen`, `limits`, `tuned_agent`, `unseen_agent` and `jobs`. The search's constants were chosen
on the two that are named so.
"""

import functools
import math
import sys
import tempfile
import warnings
from pathlib import Path

import gymnasium
import numpy as np
from harness import Row, report
from scipy import integrate, stats

import rollbook as rb
from rollbook.pipeline.job.scenarios import Distribution

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests" / "support"))
from failing import seek

STUDIES = int(sys.argv[1]) if sys.argv[1:] else 100
SEED = int(sys.argv[2]) if sys.argv[2:] else 2026
tail, edge = stats.norm.sf, stats.norm.isf


def either(*chances):
    return 1 - math.prod(1 - chance for chance in chances)


def planes(parameters, regions, rate, each=1, turn=False):
    """Equal regions in opposite pairs. Each pair is decided by the sum of `each` parameters, or by a mix of all."""
    pairs = math.ceil(regions / 2)
    ways = np.kron(np.eye(pairs), np.ones(each) / math.sqrt(each))
    ways = np.pad(ways, ((0, 0), (0, parameters - ways.shape[1])))
    ways = ways @ stats.ortho_group.rvs(parameters, random_state=0) if turn else ways
    limit, sides = edge(rate / regions), np.vstack([ways, -ways])[:regions]
    truth = either(*[rate / regions * (2 if pair < regions - pairs else 1) for pair in range(pairs)])
    return parameters, truth, lambda u: (u @ sides.T).max(axis=1) > limit


def noisy(share, rate, rng):
    """This share of the variance that decides a failure is the simulator's own."""
    spreads, limit = np.sqrt([1 - share, share]), edge(rate)
    return 6, rate, lambda u: spreads @ [u[:, :3].sum(axis=1) / math.sqrt(3), rng.normal(size=len(u))] > limit


def over_a_parameter(chance):
    return integrate.quad(lambda value: stats.norm.pdf(value) * chance(value), -8, 8, points=[0])[0]


def measured(name, problem, rng, *, studies=STUDIES, held=0.92, saves=True, most=200_000):
    parameters, truth, fails = problem
    found = [seek(fails, parameters, rng, most) for _ in range(studies)]
    searched = np.mean([search.law is not None for search, _, _ in found])
    return rows_of(name, truth, [(rate.ends, count) for _, rate, count in found], searched, held, saves)


def rows_of(name, truth, outcomes, searched, held, saves):
    """Plain sampling is charged only the textbook's episodes, as if it knew the rate beforehand."""
    plain, episodes = (1.96 / 0.2) ** 2 * (1 - truth) / truth, np.mean([count for _, count in outcomes])
    work = f"{name}, 1 in {float(f'{1 / truth:.2g}'):,.0f}"
    holds = np.mean([low <= truth <= high for (low, high), _ in outcomes])
    yield Row(f"Holds: {work}", f"{len(outcomes)} studies", (holds,), held, None, f"{searched:.0%} searched")
    target = None if not saves else 100 if truth < 1.05e-4 else 30
    yield Row(f"Times fewer: {work}", "plain sampling", (plain / episodes,), target, None, f"{episodes:,.0f} episodes")


def tuned(rng):
    side, third = edge(0.037), edge(1 / 3)
    far, farther = edge(5e-5), edge(3e-4)
    problems = {
        "1 region, 2 parameters": planes(2, 1, 1e-3, each=2),
        "8 regions, 20 parameters": planes(20, 8, 1e-3),
        "2 regions, 10 parameters": planes(10, 2, 1e-4, each=3),
        "8 regions of 20 parameters": planes(20, 8, 1e-4),
        "1 region that all 20 parameters decide": planes(20, 1, 1e-5, each=20),
        "a plane and a corner of 3 parameters": (
            8,
            either(5e-5, 0.037**3),
            lambda u: (u[:, 5] > far) | (u[:, :3].min(axis=1) > side),
        ),
        "the middle of 3 choices, and a tail": (4, 1e-4, lambda u: (abs(u[:, 1]) < third) & (u[:, 0] > farther)),
    }
    for name, problem in problems.items():
        yield from measured(name, problem, rng)


def unseen(rng):
    corner, limits = edge(0.005), edge([7e-5, 2e-5, 1e-5])
    problems = {
        "3 slanted regions, 6 parameters": planes(6, 3, 1e-3, turn=True),
        "8 slanted regions, 8 parameters": planes(8, 8, 1e-3, turn=True),
        "5 regions of 2 parameters each, among 12": planes(12, 5, 1e-4, each=2),
        "8 slanted regions, 12 parameters": planes(12, 8, 1e-4, turn=True),
        "3 unequal regions": (10, either(7e-5, 2e-5, 1e-5), lambda u: (u[:, :3] > limits).any(axis=1)),
        "4 corners of 2 parameters": (6, 1e-4, lambda u: abs(u[:, :2]).min(axis=1) > corner),
        "a curved edge": (
            5,
            over_a_parameter(lambda value: tail(3.4 - 0.15 * value**2)),
            lambda u: u[:, 0] > 3.4 - 0.15 * u[:, 1] ** 2,
        ),
        "a product of 2 parameters": (
            4,
            over_a_parameter(lambda value: tail(7.2 / max(abs(value), 1e-9))),
            lambda u: u[:, 0] * u[:, 1] > 7.2,
        ),
    }
    for name, problem in problems.items():
        yield from measured(name, problem, rng)


def limits(rng):
    """Where the simulator's own noise decides, and where half of the failures lie in a pocket at ordinary values."""
    for share in (0.2, 0.4, 0.8):
        name = f"{share:.0%} of the variance is noise"
        yield from measured(name, noisy(share, 1e-3, rng), rng, studies=STUDIES // 2, saves=False)
    far, width = edge(5e-5), edge(0.5 - math.sqrt(5e-5) / 2)
    pocket = 6, either(5e-5, 5e-5), lambda u: (u[:, 0] > far) | (abs(u[:, 1:3]).max(axis=1) < width)
    yield from measured("half of the failures in a pocket", pocket, rng, held=None, saves=False)


STEPS = 60
PHYSICS = {"force": {"uniform": [8, 12]}, "length": {"log_uniform": [0.35, 0.7]}, "mass": {"log_uniform": [0.05, 0.3]}}
START = {name: {"uniform": [-0.05, 0.05]} for name in ("place", "speed", "angle", "spin")}  # As CartPole draws it.
SHOVES = {0: 0.095, 1: 0.31}  # By training seed, a spread at which about 1 pole in 1,000 falls.


def varied(seed):
    return PHYSICS | {"shove": {"normal": [0, SHOVES[seed]]}} | START


def set_physics(pole, values):
    pole.force_mag, pole.length, pole.masspole = values["force"], values["length"], values["mass"]
    pole.total_mass, pole.polemass_length = pole.masscart + pole.masspole, pole.masspole * pole.length
    if START.keys() <= values.keys():
        pole.state = np.array([values[name] for name in START])
    pole.state[3] += values["shove"]
    return pole.state.T.astype(np.float32)


class Shoved(gymnasium.Wrapper):
    def reset(self, *, seed=None, options=None):
        _, info = self.env.reset(seed=seed)
        return set_physics(self.unwrapped, options), info


def trained_policy(seed):
    """PPO on the usual CartPole. Its network then runs in NumPy, since the truth takes a million episodes."""
    from stable_baselines3 import PPO
    from stable_baselines3.common.env_util import make_vec_env

    settings = {"n_steps": 32, "batch_size": 256, "gae_lambda": 0.8, "gamma": 0.98, "learning_rate": 2e-3}
    sizes = {"net_arch": {"pi": [16], "vf": [64]}}
    model = PPO("MlpPolicy", make_vec_env("CartPole-v1", 8, seed), policy_kwargs=sizes, seed=seed, **settings)
    model.learn(60_000)
    layers = model.policy.mlp_extractor.policy_net[0], model.policy.action_net
    first, shift, last, offset = (each.detach().numpy().T for layer in layers for each in (layer.weight, layer.bias))
    return lambda obs: (np.tanh(obs @ first + shift) @ last + offset).argmax(axis=1)


@functools.cache
def agent(seed):
    """A policy, its true rate of falls, and its episodes in Gymnasium's vector form of CartPole."""
    policy, rng = trained_policy(seed), np.random.default_rng(seed)
    parameters = [Distribution(**law).resolve(name) for name, law in varied(seed).items()]

    def falls(normals):
        """With only the first four parameters, the simulator draws the start itself."""
        poles, fell = gymnasium.make_vec("CartPole-v1", len(normals)), np.zeros(len(normals), bool)
        poles.reset(seed=int(rng.integers(2**32)))
        obs = set_physics(poles, {own.name: own.from_normals(u) for own, u in zip(parameters, normals.T, strict=False)})
        for _ in range(STEPS):
            obs, _, terminated, *_ = poles.step(policy(obs))
            fell |= terminated
        return fell

    return policy, np.mean([falls(rng.standard_normal((10_000, 8))) for _ in range(150)]), falls


def tuned_agent(rng):
    yield from measured("PPO on CartPole, with its physics, a shove and its start varied", (8, *agent(0)[1:]), rng)
    yield from measured("the same, with the start left to CartPole", (4, *agent(0)[1:]), rng, studies=STUDIES // 4)


def unseen_agent(rng):
    yield from measured("another PPO agent on CartPole, with its start varied", (8, *agent(1)[1:]), rng)


def jobs(rng):
    """From the job to the result, in the usual CartPole."""
    policy, truth, _ = agent(1)

    def stop(seed):
        dataset = {"env": lambda: Shoved(gymnasium.make("CartPole-v1")), "policy": policy, "max_steps": STEPS}
        dataset |= {"vary": varied(1), "episodes": 200_000, "seed": seed}
        rule = {"datasets": "pole", "metric": "termination_rate", "until": {"half_width": "20%"}, "seek": True}
        with tempfile.TemporaryDirectory() as store, warnings.catch_warnings(action="ignore"):
            return rb.run({"store": store, "datasets": {"pole": dataset}, "stop": {"falls": rule}})["stop"]["falls"]

    stops = [stop(seed) for seed in rng.integers(2**32, size=max(STUDIES // 20, 1)).tolist()]
    outcomes = [(own["candidates"]["pole"]["interval"], own["episodes"]["pole"]) for own in stops]
    searched = np.mean([own["searches"]["pole"]["outcome"] == "found" for own in stops])
    yield from rows_of("that agent, as whole jobs", truth, outcomes, searched, None, True)


def rows():
    for number, part in enumerate((tuned, unseen, limits, tuned_agent, unseen_agent, jobs)):
        if part.__name__ in sys.argv[3:] or not sys.argv[3:]:
            yield from part(np.random.default_rng([SEED, number]))


if __name__ == "__main__":
    report(rows)
