"""Recorded CartPole rollouts beside what people would use instead, with the same network."""

import statistics
import tempfile
from functools import partial
from pathlib import Path

from harness import Row, rate, report
from peer import UnavailableError, ask
from workloads import mlp

import rollbook as rb

ROUNDS = 5
WORK, NATIVE = "Recorded rollouts, CartPole, 64x64 MLP", "The same, native environments"


def record(found, **options):
    with tempfile.TemporaryDirectory() as store:
        data = rb.rollout("CartPole-v1", mlp(), episodes=45_000, store=store, threads=1, **options)
        size = sum(path.stat().st_size for path in Path(store).glob("shards/*"))
    found |= {"length": data.steps / len(data), "bytes": size / data.steps}
    return data.steps


def rows():
    peers = {
        "RLlib recording": (partial(ask, "rllib", "record"), 12),
        "Minari's collector": (partial(ask, "minari", "record"), 5),
        "Stable-Baselines3's `evaluate_policy`, which records nothing": (partial(ask, "sb3", "evaluate"), 1.2),
    }
    rb.rollout("CartPole-v1", mlp(), episodes=100)  # Imports are not the work, on either side.
    ours, plain, native, answers, faults = {}, [], [], {name: [] for name in peers}, {}
    for _ in range(ROUNDS):
        native.append(rate(partial(record, ours, vectorization="native")))
        plain.append(rate(partial(record, ours)))
        for name, (run, _) in peers.items():
            try:
                answers[name] += [] if name in faults else [run()]
            except UnavailableError as error:
                faults[name] = str(error)

    def row(work, rates, name, target):
        if name in faults:
            return Row(work, name, at_least=target, note=faults[name])
        length = statistics.mean(answer["length"] for answer in answers[name])
        if abs(length / ours["length"] - 1) > 0.05:  # Over five standard errors of the smallest sample.
            raise SystemExit(f"{name} gives a mean return of {length}, and Rollbook {ours['length']}")
        theirs = [answer["rate"] for answer in answers[name]]
        note = f"steps: {statistics.median(rates):,.0f} and {statistics.median(theirs):,.0f} a second"
        return Row(work, name, tuple(a / b for a, b in zip(rates, theirs, strict=True)), at_least=target, note=note)

    yield from (row(WORK, plain, name, target) for name, (_, target) in peers.items())
    yield row(NATIVE, native, "RLlib recording", 100)
    sizes = [answer["bytes"] for answer in answers["RLlib recording"]]
    note = f"{ours['bytes']:.0f} and {min(sizes):.0f} bytes" if sizes else faults["RLlib recording"]
    yield Row("Bytes a step", "RLlib's Parquet", tuple(ours["bytes"] / size for size in sizes), at_most=0.5, note=note)


if __name__ == "__main__":
    report(rows)
