"""How often a trusted interval misses, on each kind of log that can mislead, and across tasks.

`python benchmarks/verdicts.py [RUNS] [tasks]`, where `tasks` runs that study alone.
"""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np

sys.path.append(str(Path(__file__).parent.parent / "tests" / "support"))
import hard_logs
import task_suites

FIRST_SEED = 200_000  # Lower ones are for the tests, and for choosing thresholds.
HEADER = "| Log | Runs | Answered | Recommended misses | Worst estimator misses |\n|---|---|---|---|---|"


def logs(make, runs):
    return (make(np.random.default_rng(FIRST_SEED + run)) for run in range(runs))


def misses(entry, truth, interval="interval"):
    return entry["verdict"] == "trusted" and not entry[interval][0] <= truth <= entry[interval][1]


def study(title, kinds, runs):
    """Each share is of all runs."""
    print(f"\n{title}\n\n{HEADER}", flush=True)
    answered = missed = 0
    for name, make in kinds.items():
        recommended, by_estimator = [], []
        for log in logs(make, runs):
            [answer] = log.answers()
            by_estimator.append([misses(entry, log.truth) for entry in answer["estimates"].values()])
            if best := answer["details"]["recommended"]:
                recommended.append(misses(answer["estimates"][best], log.truth))
        shares = len(recommended) / runs, sum(recommended) / runs, np.mean(by_estimator, axis=0).max()
        print(f"| {name} | {runs} | {' | '.join(f'{share:.1%}' for share in shares)} |", flush=True)
        answered, missed = answered + len(recommended), missed + sum(recommended)
    print(f"\nOf the {answered:,} recommended intervals, {1 - missed / answered:.1%} hold.", flush=True)


def winner_of_twenty(runs):
    held = []
    for log in logs(hard_logs.twenty_equals, runs):
        winner = min(log.answers(), key=lambda answer: answer["details"]["ranking"]["rank"])
        entry = winner["estimates"][winner["details"]["recommended"]]
        held.append([not misses(entry, log.truth, kind) for kind in ("interval", "joint_interval")])
    own, joint = np.mean(held, axis=0)
    print(f"\nThe best of 20 equal targets, {runs} runs: its own interval holds {own:.1%}, its joint one {joint:.1%}.")


def twelve_segments(runs):
    """Each segment has the whole log's value."""

    def make(rng):
        log = hard_logs.bandit(rng, 6000, hard_logs.lognormal)
        return log.changed(region=rng.choice(12, 6000, p=np.arange(2, 14) / 90)).given(by="region")

    held = []
    for log in logs(make, runs):
        entries = [answer["estimates"][answer["details"]["recommended"] or "sndr"] for answer in log.answers()]
        held.append([not any(misses(e, log.truth, kind) for e in entries) for kind in ("interval", "joint_interval")])
    own, joint = np.mean(held, axis=0)
    print(f"\n12 segments, {runs} runs: their own intervals all hold in {own:.1%}, their joint ones in {joint:.1%}.")


def daily_gate(runs, days=60, rows=200):
    """A gate that the value is at least what it is. A look is needed only where the value is well above that."""
    passed = []
    for log in logs(lambda rng: hard_logs.clicks(rng, days * rows), runs):
        weight = np.where(log.rows["obs"] == log.rows["action"], 0.7, 0.1) / log.rows["prob"]
        noise = (weight * (log.rows["reward"] - log.truth)).to_numpy()
        scores = (noise.cumsum() / np.sqrt((noise**2).cumsum()))[rows - 1 :: rows]
        looks = [
            replace(log, rows=log.rows[: rows * (day + 1)]) for day in np.argsort(-scores)[:6] if scores[day] > 1.5
        ]
        passed.append([any(_passes(look.given(intervals=kind)) for look in looks) for kind in ("fixed", "anytime")])
    fixed, anytime = np.mean(passed, axis=0)
    print(
        f"\nA gate on each of {days} days, {runs} runs: it passes falsely in {fixed:.1%}, or {anytime:.1%} if anytime."
    )


def _passes(log):
    [answer] = log.answers()
    best = answer["details"]["recommended"]
    return bool(best) and answer["estimates"][best]["interval"][0] >= log.truth


def across_tasks(repeats, seed=FIRST_SEED):
    suites = {
        "Normal": task_suites.Suite(),
        "Skewed": task_suites.Suite("skewed"),
        "Rates": task_suites.Suite("rate"),
        "Runs share luck": task_suites.Suite(shared=0.5),
    }
    print(f"\nAcross tasks, {repeats} studies a row\n")
    print("| Scores | Tasks | Runs | Mean, median, IQM and gap hold | Verdicts by mean, IQM and P(improves) |")
    print("|---|---|---|---|---|")
    rng = np.random.default_rng(seed)
    for name, suite in suites.items():
        for tasks, runs, fixed in ((10, 1, False), (10, 3, False), (26, 5, False), (10, 3, True), (26, 5, True)):
            if suite.shared and runs == 1:  # One run says nothing of its method, and `compare` warns of that.
                continue
            found = task_suites.study(suite, rng, tasks, runs, fixed, repeats)
            shares = " | ".join(", ".join(f"{share:.1%}" for share in own) for own in found)
            print(f"| {name} | {tasks} {'fixed' if fixed else 'sampled'} | {runs} | {shares} |", flush=True)


if __name__ == "__main__":
    count = int(sys.argv[1]) if sys.argv[1:] else 200
    across_tasks(count)
    if sys.argv[2:] == ["tasks"]:
        sys.exit()
    study("Sound logs", hard_logs.CONTROLS, count)
    study("Hard logs", hard_logs.HARD, count)
    study("Logs that no threshold was chosen on", hard_logs.UNTUNED, count)
    winner_of_twenty(count // 2)
    twelve_segments(count)
    daily_gate(2 * count)
    study("With a network as the Q-model", hard_logs.WITH_NETWORKS, count // 5)
