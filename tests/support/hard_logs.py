"""Made-up logs whose targets have exactly known values, each of a kind that can mislead an estimate."""

from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from estimating import Held
from scipy import stats

import rollbook as rb
from rollbook.pipeline.job.base import validate
from rollbook.pipeline.job.estimates import EstimateSection
from rollbook.pipeline.job.resolver import Resolver
from rollbook.storage.layout import Layout
from rollbook.storage.spaces import box, discrete
from rollbook.storage.store import Store
from rollbook.tasks.batches.units import UnitSearch
from rollbook.tasks.connectors.spec import ConnectorSpec
from rollbook.tasks.estimators.behavior import fit_behavior
from rollbook.tasks.estimators.binding import bind
from rollbook.tasks.estimators.methods.kernel import bandwidth_of
from rollbook.tasks.estimators.q_models.fitting import fit_q
from rollbook.tasks.estimators.request import Request
from rollbook.tasks.estimators.results import answer
from rollbook.tasks.estimators.shards import sum_source
from rollbook.tasks.estimators.spec import Source

WEIGHTED = ["tis", "pdis", "sntis", "snpdis"]


@dataclass(frozen=True)
class Log:
    """`rows` has a row for each step. `options` are an estimate's keys, with its target."""

    rows: pd.DataFrame
    truth: float
    options: dict = field(default_factory=dict)
    actions: int = 0

    def given(self, **options):
        return replace(self, options=self.options | options)

    def changed(self, **columns):
        """None drops a column."""
        dropped = [name for name, values in columns.items() if values is None]
        return replace(self, rows=self.rows.assign(**columns).drop(columns=dropped))

    def estimate(self, **options):
        """As a user would."""
        data = rb.from_dataframe(self.rows, **({"action_space": {"n": self.actions}} if self.actions else {}))
        return rb.estimate(data, **{"gamma": 1} | self.options | options)

    def answers(self):
        """The same, ten times as fast: with the tasks called directly on a batch in memory."""
        section, batch = validate(EstimateSection, {"dataset": "", "gamma": 1} | self.options), self._batch()
        resolver = Resolver(Path.cwd(), Store("/nowhere"))
        request = Request(section.estimator_names, anytime=section.intervals == "anytime", baseline=section.baseline)
        spec, targets = section.resolve(resolver, ""), section.resolve_targets(resolver, "")
        layout = Layout.of(batch, {"import": {}})
        bound = bind(spec, targets, request, layout, one_step=batch.steps == len(batch))
        if section.unit is None and (search := UnitSearch.of(layout, *bound.measured)):
            bound = bound.with_unit(search.run([Held(batch)]))
        source, spec = Source(Held(batch), batch.spaces, ConnectorSpec()), bound.spec
        models = {
            "q": {name: fit_q([(source, None)], target, spec) for name, target in bound.fitted.items()},
            "behavior": fit_behavior([source], spec) if spec.estimate_behavior else None,
            "bandwidth": bandwidth_of([batch["log_prob"]]) if spec.kernel else None,
        }
        return answer(spec, bound.request, models, sum_source(source, bound.targets, spec, models))

    def _batch(self):
        columns = {name: self.rows[name].to_numpy() for name in self.rows}
        length = np.bincount(columns.pop("episode")) if "episode" in columns else np.ones(len(self.rows), int)
        truncated = columns.pop("truncated", np.zeros(len(self.rows), bool))[np.cumsum(length) - 1]
        columns.pop("terminated", None)
        if "prob" in columns:
            columns["log_prob"] = np.log(columns.pop("prob"))
        spaces = {"action": discrete(self.actions) if self.actions else box((), float)}
        if (obs := columns.get("obs")) is not None:
            spaces["obs"] = box((), float) if obs.dtype.kind == "f" else discrete(obs.max() + 1)
        own = ("obs", "action", "reward", "log_prob")
        columns = {name if name in own else f"info.{name}": values for name, values in columns.items()}
        return rb.Batch(columns | {"length": length, "terminated": ~truncated, "truncated": truncated}, spaces=spaces)


def table_policy(table):
    """An observation that is a number with a fraction counts by its whole part."""
    return lambda obs: rb.Categorical(probs=table[np.ravel(obs).astype(int)])


def pick(rng, chances):
    return (chances.cumsum(axis=1)[:, :-1] <= rng.random((len(chances), 1))).sum(axis=1)


# One step: in context c, action c is the best of four.

BOOST = np.array([1.3, 1.0, 0.9, 0.8])[(np.arange(4) - np.arange(4)[:, None]) % 4]


def prefers_best(chance):
    return np.where(np.eye(4, dtype=bool), chance, (1 - chance) / 3)


def bandit(rng, rows, pay, means=BOOST, behavior=0.25, target=0.7):
    """`pay(rng, means)` draws a reward with each of these means."""
    logging, evaluated, context = prefers_best(behavior), prefers_best(target), rng.integers(4, size=rows)
    action = pick(rng, logging[context])
    table = {"obs": context, "action": action, "reward": pay(rng, means[context, action]) * 1.0}
    truth = float((evaluated * means).sum() / 4)
    return Log(pd.DataFrame(table | {"prob": logging[context, action]}), truth, {"target": table_policy(evaluated)}, 4)


def click(rng, means):
    return rng.random(len(means)) < means


def bell(rng, means, spread=1.0):
    return rng.normal(means, spread)


def lognormal(rng, means, spread=1.0):
    return means * np.exp(spread * rng.normal(size=len(means)) - spread**2 / 2)


def order(rng, means):
    """A few visits buy, and spend 50 on average."""
    return click(rng, means / 50) * lognormal(rng, np.full(len(means), 50.0), 1.5)


def whale(rng, means):
    return means / 3 * rng.random(len(means)) ** (-1 / 1.5)


def crash(rng, means, chance=0.002, cost=200):
    return bell(rng, means + chance * cost, 0.5) - cost * (rng.random(len(means)) < chance)


clicks = partial(bandit, pay=click, means=0.3 * BOOST)


def misreported(rng, chance, report):
    log = bandit(rng, 4000, click, np.where(BOOST > 1.2, 0.6, 0.1), behavior=chance, target=0.2)
    return log.changed(prob=report(log.rows["prob"]))


def clipped(rng, clip):
    log = bandit(rng, 2000, click, np.where(BOOST > 1.2, 0.9, 0.05), behavior=0.01, target=0.1)
    return log.given(clip=clip, estimators=WEIGHTED)


def dose(rng, rows, mean=1.5, spread=1.0, power=1):
    """The behavior's dose is standard normal."""
    action, target = rng.normal(size=rows), stats.norm(mean, spread)
    table = {"action": action, "reward": bell(rng, action**power, 0.5), "prob": stats.norm.pdf(action)}
    rows = pd.DataFrame(table | {"wanted": target.pdf(action)})
    return Log(rows, float(target.moment(power)), {"target": {"prob_column": "wanted"}})


def two_arms(rng, chance, means, truth, context=None):
    """`chance` is each row's of action 1, which the target always takes. `means(action)` gives the click rates."""
    action = (rng.random(len(chance)) < chance).astype(int)
    context = rng.integers(4, size=len(chance)) if context is None else context
    table = {"obs": context, "action": action, "reward": click(rng, means(action)) * 1.0}
    return Log(
        pd.DataFrame(table | {"prob": np.where(action, chance, 1 - chance)}), truth, {"target": {"action": 1}}, 2
    )


def ramp(rng):
    """A launch goes from 1% to 90% of traffic, while the click rate drifts up."""
    chance, rate = np.repeat([[0.01, 0.1, 0.5, 0.9], [0.2, 0.25, 0.3, 0.35]], 500, axis=1)
    return two_arms(rng, chance, lambda action: rate, 0.275)


def confounded(rng, rows=2000):
    """The behavior saw who is keen, and the log does not say."""
    keen = rng.random(rows) < 0.5
    log = two_arms(rng, np.where(keen, 0.6, 0.4), lambda action: 0.2 + 0.4 * keen + 0.05 * action, 0.45)
    return log.changed(prob=None).given(behavior="estimate")


def several_loggers(rng):
    parts = [clicks(rng, 500, behavior=chance) for chance in (0.02, 0.25, 0.7)]
    return replace(parts[0], rows=pd.concat([part.rows for part in parts], ignore_index=True))


def thompson(rng):
    """The behavior learns to avoid the target's action, in 50 rounds of 20."""
    pulls, totals, rounds = np.ones(2), np.ones(2), []
    for _ in range(50):
        chance = stats.norm.cdf(np.diff(totals / pulls)[0] / np.sqrt(np.sum(1 / pulls)))
        action = (rng.random(20) < chance).astype(int)
        reward = bell(rng, 1 + 0.1 * action)
        pulls, totals = pulls + np.bincount(action, minlength=2), totals + np.bincount(action, reward, 2)
        rounds.append((action, reward, np.where(action, chance, 1 - chance)))
    action, reward, prob = map(np.concatenate, zip(*rounds, strict=True))
    return Log(
        pd.DataFrame({"obs": 0, "action": action, "reward": reward, "prob": prob}), 1.0, {"target": {"action": 0}}, 2
    )


def users(rng, heavy_pay=0.0):
    """200 users, each with a level of their own and from 1 to 500 episodes."""
    keenness = np.linspace(-3.5, 3.5, 701)
    share, visits = stats.norm.pdf(keenness), np.minimum(np.ceil(2 * np.exp(1.5 * keenness)), 500).astype(int)
    kind = rng.choice(701, 200, p=share / share.sum())
    user = rng.permutation(np.repeat(np.arange(200), visits[kind]))
    log, level = bandit(rng, len(user), partial(bell, spread=0.5)), rng.normal(heavy_pay * keenness[kind], 0.7)
    truth = log.truth + heavy_pay * np.average(keenness, weights=share * visits)
    return replace(log.changed(user=user, reward=log.rows["reward"] + level[user]), truth=truth)


def small_gap(rng):
    """2% of the target's choices are of a fifth action, which the log lacks and which pays 0.1."""
    log = clicks(rng, 2000)
    table = np.column_stack([0.98 * prefers_best(0.7), np.full(4, 0.02)])
    return Log(log.rows, 0.98 * log.truth + 0.002, {"target": table_policy(table)}, 5)


def twenty_equals(rng):
    context, action = rng.integers(10, size=2000), rng.integers(5, size=2000)
    rows = pd.DataFrame({"obs": context, "action": action, "reward": click(rng, np.full(2000, 0.3)) * 1.0, "prob": 0.2})
    return Log(
        rows, 0.3, {"targets": {f"t{k}": table_policy(np.eye(5)[rng.integers(5, size=10)]) for k in range(20)}}, 5
    )


def price(rng, rows=3000, asked=10.0, demand=lambda price: 1 / (1 + np.exp(price / 2 - 5))):
    """Prices from 5 to 15 were tried at random, and the target always asks the same."""
    tried = rng.uniform(5, 15, rows)
    table = pd.DataFrame({"action": tried, "reward": tried * click(rng, demand(tried)), "prob": 0.1})
    return Log(table, float(asked * demand(asked)), {"target": {"action": asked}, "estimators": "kernel"})


# Several steps, with two actions.


@dataclass(frozen=True)
class Chain:
    """`moves` is [state, action, state], `pay` is [state, action], and `seen` is each state's observation."""

    moves: np.ndarray
    pay: np.ndarray
    starts: np.ndarray
    seen: np.ndarray
    noise: object = partial(bell, spread=0.5)
    quits: float = 0.0  # The chance that an episode terminates at each step.

    def log(self, rng, behavior, target, episodes, steps, gamma=1.0):
        """Each policy takes action 1 with one chance, whatever it sees."""
        value, policy = np.zeros(len(self.starts)), np.array([1 - target, target])
        for _ in range(steps):
            value = (self.pay + gamma * (1 - self.quits) * self.moves @ value) @ policy
        state, alive, parts = rng.choice(len(self.starts), episodes, p=self.starts), np.arange(episodes), []
        for step in range(steps):
            action, ends = (rng.random(len(alive)) < behavior).astype(int), rng.random(len(alive)) < self.quits
            reward = self.noise(rng, self.pay[state, action]) * 1.0
            parts.append((alive, self.seen[state], action, reward, ends, ~ends & (step == steps - 1)))
            state, alive = pick(rng, self.moves[state, action])[~ends], alive[~ends]
        names = "episode", "obs", "action", "reward", "terminated", "truncated"
        rows = pd.DataFrame(dict(zip(names, map(np.concatenate, zip(*parts, strict=True)), strict=True)))
        rows = rows.sort_values("episode", kind="stable", ignore_index=True)
        rows["prob"] = np.where(rows["action"], behavior, 1 - behavior)
        options = {"target": table_policy(np.tile(policy, (self.seen.max() + 1, 1))), "gamma": gamma}
        return Log(rows, float(self.starts @ value), options, 2)


def walk(size):
    """Action 1 steps up with chance 0.7, and action 0 with 0.3. Otherwise the step is down."""
    up, down = (np.eye(size)[np.clip(np.arange(size) + way, 0, size - 1)] for way in (1, -1))
    return np.stack([0.3 * up + 0.7 * down, 0.7 * up + 0.3 * down], axis=1)


LADDER = Chain(walk(10), np.linspace(0, 1, 10)[:, None] - [0, 0.1], np.eye(10)[2], np.arange(10))


def ladder(rng, target=0.7, episodes=500, steps=15, gamma=1.0, **changes):
    return replace(LADDER, **changes).log(rng, 0.5, target, episodes, steps, gamma)


def binned(rng, width):
    """Sixty places, of which the log says only which bin."""
    place = np.arange(60)
    pay = np.exp(-(((place - 40) / 10) ** 2))[:, None] - [0, 0.1]
    chain = Chain(walk(60), pay, (abs(place - 22) <= 2) / 5, place // width, partial(bell, spread=0.1))
    return chain.log(rng, 0.5, 0.9, 400, 20)


def fatigue(rng, target, episodes=400, quits=0.0):
    """A message earns clicks and tires. The log has the customer's group, and not how tired they are."""
    tiring = [(np.eye(5) + np.eye(5)[np.clip(np.arange(5) + way, 0, 4)]) / 2 for way in (-1, 1)]
    moves = np.stack([np.kron(0.1 + 0.7 * np.eye(3), change) for change in tiring], axis=1)
    group, tired = np.divmod(np.arange(15), 5)
    pay = np.column_stack([0.1 + 0.05 * group, 0.35 + 0.05 * group - 0.08 * tired])
    return Chain(moves, pay, (tired == 0) / 3, group, click, quits).log(rng, 0.3, target, episodes, 15)


def for_a_network(make):
    """Observations get a fraction that means nothing, so that no table suits them."""

    def blurred(rng):
        log = make(rng)
        return log.changed(obs=log.rows["obs"] + rng.random(len(log.rows)))

    return blurred


def given(make, **options):
    return lambda rng: make(rng).given(**options)


def without_probabilities(make):
    return lambda rng: make(rng).changed(prob=None).given(behavior="estimate", assume="no_confounding")


rare_crash = partial(bandit, rows=1000, pay=crash, means=BOOST - 0.4)
rare_cost = partial(bandit, rows=3000, pay=click, means=np.full((4, 4), 0.001))
far_ladder = partial(ladder, target=0.9)
floored = partial(misreported, chance=0.03, report=lambda prob: prob.clip(lower=0.05))

# Sound logs, which must be answered.
CONTROLS = {
    "Clicks, effective size 50": partial(clicks, rows=1000, behavior=0.04, target=0.9),
    "Clicks, effective size 200": partial(clicks, rows=1000, behavior=0.16, target=0.9),
    "A continuous dose, effective size 50": partial(dose, rows=500),
    "A continuous dose, effective size 200": partial(dose, rows=2000),
    "A ladder of 15 steps, effective size 50": ladder,
    "The same, effective size 140": partial(ladder, target=0.65),
    "The same, 100 steps": partial(ladder, target=0.55, episodes=150, steps=100, gamma=0.99),
    "The same, a far target, with `assume: [markov]`": given(far_ladder, assume="markov"),
    "Normal rewards, 80 rows": partial(bandit, rows=80, pay=bell),
    "Three logging policies in turn": several_loggers,
    "Thompson sampling": thompson,
    "Clicks, estimated behavior": without_probabilities(partial(clicks, rows=1000, behavior=0.1, target=0.9)),
    "The ladder, estimated behavior": without_probabilities(partial(ladder, target=0.65)),
    "200 users, with `unit`": given(users, unit="user"),
}
HARD = {
    "Lognormal rewards, 80 rows": partial(bandit, rows=80, pay=lognormal),
    "Wider lognormal rewards, 300 rows": partial(bandit, rows=300, pay=partial(lognormal, spread=1.5)),
    "Revenue, 2,000 rows": partial(bandit, rows=2000, pay=order, means=2.5 * BOOST),
    "Revenue, 8,000 rows": partial(bandit, rows=8000, pay=order, means=2.5 * BOOST),
    "Pareto rewards of infinite variance": partial(bandit, rows=1000, pay=whale, means=3 * BOOST),
    "A squared dose, and a wider target": partial(dose, rows=500, mean=0.0, spread=1.5, power=2),
    "About 2 crashes in the log": rare_crash,
    "About 2 crashes, with `range`": given(rare_crash, range=[-205, 6]),
    "About 10 crashes in the log": partial(rare_crash, rows=5000),
    "A cost of rate 0.001": rare_cost,
    "A cost of rate 0.001, with `range`": given(rare_cost, range=[0, 1]),
    "A 2% gap in support": small_gap,
    "A 2% gap in support, with `range`": given(small_gap, range=[0, 1]),
    "Hidden fatigue, a near target": partial(fatigue, target=0.42),
    "Hidden fatigue, a target at the edge": partial(fatigue, target=0.5),
    "Hidden fatigue, a far target": partial(fatigue, target=0.9),
    "Hidden fatigue, with a false `assume: [markov]`": given(partial(fatigue, target=0.9), assume="markov"),
    "A state in 6 bins": partial(binned, width=10),
    "A state in 20 bins": partial(binned, width=3),
    "A state in 20 bins, with a false `assume: [markov]`": given(partial(binned, width=3), assume="markov"),
    "The far ladder with no flags, with `assume: [markov]`": lambda rng: (
        far_ladder(rng).changed(terminated=None, truncated=None).given(assume="markov")
    ),
    "A launch that ramps up as clicks drift": ramp,
    "Probabilities rounded to 2 decimals": partial(misreported, chance=0.0158, report=lambda prob: prob.round(2)),
    "Probabilities floored at 0.05": floored,
    "The same, with no model": given(floored, estimators=WEIGHTED),
    "Weights of 10 clipped at 8": partial(clipped, clip=8),
    "Weights of 10 clipped at 9.4": partial(clipped, clip=9.4),
    "The ladder, clipped at 10": given(partial(ladder, target=0.65), clip=10),
    "Heavy users pay more, with `unit`": given(partial(users, heavy_pay=0.5), unit="user"),
    "200 users, without `unit`": users,
    "A hidden confounder, estimated behavior": confounded,
    "The ladder, episodes of varying length": partial(ladder, quits=0.1, steps=40),
    "The same, a far target, with `assume: [markov]`": given(
        partial(far_ladder, quits=0.03, steps=40), assume="markov"
    ),
    "Hidden fatigue, episodes of varying length": partial(fatigue, target=0.6, quits=0.1),
    "One price, by `kernel`": price,
}
WITH_NETWORKS = {
    "Clicks, effective size 200": for_a_network(CONTROLS["Clicks, effective size 200"]),
    "Revenue, 2,000 rows": for_a_network(HARD["Revenue, 2,000 rows"]),
    "The ladder, episodes of varying length": for_a_network(partial(ladder, target=0.65, quits=0.1, steps=40)),
    "Hidden fatigue, a target at the edge": for_a_network(HARD["Hidden fatigue, a target at the edge"]),
    "Hidden fatigue, a far target": for_a_network(HARD["Hidden fatigue, a far target"]),
}


def sorted_by_outcome(rng):
    log = clicks(rng, 6000)
    return replace(log, rows=log.rows.sort_values(["reward", "action"], ignore_index=True))


def arms_in_turn(rng, rows=6000):
    action = np.arange(rows) % 2
    table = {"obs": rng.integers(3, size=rows), "action": action, "reward": click(rng, 0.1 + 0.1 * action) * 1.0}
    return Log(pd.DataFrame(table | {"prob": 0.5}), 0.2, {"target": {"action": 1}}, 2)


def rounded_scores(rng, rows=3000):
    """Each row has a chance of its own, logged to two decimals."""
    score = rng.uniform(0.02, 0.6, rows)
    log = two_arms(rng, score, lambda action: 0.1 + 0.5 * score * action, 0.1 + 0.5 * 0.31)
    return log.changed(prob=log.rows["prob"].round(2))


def refund(rng, means):
    return means + 0.4 - 20 * rng.exponential(size=len(means)) * (rng.random(len(means)) < 0.02)


def shared_days(rng, days=40, per_day=50):
    day = np.repeat(np.arange(days), per_day)
    log = bandit(rng, len(day), bell)
    return log.changed(day=day, reward=log.rows["reward"] + rng.exponential(0.5, days)[day] - 0.5).given(unit="day")


# These played no part in choosing any threshold.
UNTUNED = {
    "Rows sorted by outcome": sorted_by_outcome,
    "Arms given in turn": arms_in_turn,
    "Counts from a negative binomial": partial(
        bandit, rows=400, pay=lambda rng, m: rng.poisson(rng.gamma(0.3, m / 0.3))
    ),
    "Rare refunds": partial(bandit, rows=1500, pay=refund),
    "Student rewards with 2.5 degrees": partial(bandit, rows=300, pay=lambda rng, m: m + rng.standard_t(2.5, len(m))),
    "Success rates near 97%": partial(bandit, rows=1200, pay=click, means=1 - 0.03 / BOOST),
    "A chance for each row, rounded": rounded_scores,
    "40 days with levels of their own, with `unit`": shared_days,
    "The ladder with lognormal rewards": partial(
        ladder, target=0.62, quits=0.05, steps=25, noise=partial(lognormal, spread=1.5)
    ),
    "A price near a cliff in demand, by `kernel`": partial(
        price, asked=9.7, demand=lambda p: np.where(p < 10, 0.6, 0.3)
    ),
}
