"""What the spot check adds to a job. Give the seconds that each job should last; the default is a minute."""

import sys
import tempfile
import time
from unittest.mock import patch

from harness import Row, report
from workloads import mlp

import rollbook as rb
from rollbook.pipeline.stages import rollouts

JOBS = {
    "CartPole and a torch network": ("CartPole-v1", mlp, 4000),
    "Ant and a random policy": ("Ant-v5", None, 40),
}


def timed(env, factory, episodes, **options):
    """The seconds of the whole job, and of its spot check. Two runs of one job differ by more than the check takes."""
    checks, spot_check = [], rollouts.spot_check

    def timed_check(*arguments):
        began = time.perf_counter()
        findings = spot_check(*arguments)
        checks.append(time.perf_counter() - began)
        return findings

    with tempfile.TemporaryDirectory() as store, patch.object(rollouts, "spot_check", timed_check):
        began = time.perf_counter()
        rb.rollout(env, {"factory": factory or "random"}, episodes=episodes, store=store, **options)
        return time.perf_counter() - began, sum(checks)


def rows():
    wanted = float(sys.argv[1]) if sys.argv[1:] else 60
    for name, (env, factory, episodes) in JOBS.items():
        timed(env, factory, 1, check=False)  # Imports.
        trial, _ = timed(env, factory, episodes, check=False)
        whole, check = timed(env, factory, round(episodes * wanted / trial))
        note = f"{check:.2f} s of {whole:.0f} s"
        yield Row(
            f"Time of a job with its spot check: {name}",
            "the rest of that job",
            (whole / (whole - check),),
            at_most=1.03,
            note=note,
        )


if __name__ == "__main__":
    report(rows)
