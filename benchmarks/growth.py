"""Time and peak memory at ten times the steps, and on datasets of extreme shapes. Each job is a process."""

import sys
import tempfile

import numpy as np
from harness import Row, measure_process, report

STEPS = 10_000_000
STEPS_PER_EPISODE = 55  # Of CartPole under `behavior`.


def linear(gain):
    import rollbook as rb

    weights = gain * np.array([[0, 0], [0, 0], [0, 3], [0, 0.75]])
    return lambda obs: rb.Categorical(logits=obs @ weights)


def policy(gain):
    return {"factory": "growth:linear", "kwargs": {"gain": gain}}


def rollouts(rb, store, steps):
    rb.rollout("CartPole-v1", policy(1), episodes=int(steps) // STEPS_PER_EPISODE, vectorization="native", store=store)


def reducers(rb, store, _):
    metrics = {"tilt": {"of": "obs", "single_episode": "abs_max"}, "push": {"of": "action"}}
    rb.reprocess({"store": store, "datasets": {"default": {"source": {"path": "-"}}}, "metrics": metrics})


def estimators(rb, store, _):
    rb.estimate(
        rb.open_dataset(store, "default"), policy(1.1), gamma=0.99, estimators=["tis", "pdis", "sntis", "snpdis"]
    )


def loader(rb, store, _):
    data = rb.open_dataset(store, "default")
    if sum(len(batch["action"]) for batch in rb.TorchDataset(data, batch_size=4096)) != data.steps:
        raise SystemExit("the loader lost or repeated steps")


def shaped(rb, store, lengths):
    """Store random steps as episodes of these lengths, such as `1x1000,50x2`."""
    from rollbook.storage import spaces
    from rollbook.storage.manifest import Manifest, publish_manifest
    from rollbook.storage.shard import write_shard
    from rollbook.storage.store import Store

    opened, rng, entries = Store.at(store), np.random.default_rng(0), []
    opened.create()
    for length, count in (map(int, part.split("x")) for part in lengths.split(",")):
        episodes = min(count, max(1_000_000 // length, 1))
        for _ in range(count // episodes):
            steps, ended = episodes * length, np.ones(episodes, bool)
            columns = {"length": np.full(episodes, length), "terminated": ended, "truncated": ~ended}
            columns |= {
                "obs": rng.normal(0, 1e-3, (steps, 4)).astype(np.float32),
                "action": rng.integers(2, size=steps),
            }
            columns |= {"reward": rng.normal(size=steps), "log_prob": np.full(steps, np.log(0.5))}
            batch = rb.Batch(columns, spaces={"obs": spaces.box((4,), np.float32), "action": spaces.discrete(2)})
            entries.append(write_shard(opened, f"s{len(entries)}", {"": batch})[""])
    publish_manifest(opened, Manifest.of("default", {}, entries))


def measure(job, store, argument=""):
    """CPU seconds and peak MB."""
    return measure_process(__file__, job.__name__, store, argument, cwd=sys.path[0])[1:]


def rows():
    with tempfile.TemporaryDirectory() as small, tempfile.TemporaryDirectory() as large:
        for job in (rollouts, reducers, estimators, loader):
            (time, memory), (more_time, more_memory) = measure(job, small, STEPS), measure(job, large, 10 * STEPS)
            work, beside = f"{job.__name__} at 100 million steps", "10 million"
            yield Row(
                f"CPU time of {work}",
                beside,
                (more_time / time,),
                at_most=11,
                note=f"{more_time:.0f} s and {time:.1f} s",
            )
            note = f"{more_memory:.0f} MB and {memory:.0f} MB"
            yield Row(f"Peak memory of {work}", beside, (more_memory / memory,), at_most=1.2, note=note)

    shapes = {
        "ordinary": "100x100000",
        "a million one-step episodes": "1x1000000",
        "ten episodes of a million steps": "1000000x10",
        "both in one dataset": "1x1000000,1000000x10",
    }
    for name, lengths in shapes.items():
        with tempfile.TemporaryDirectory() as store:
            measure(shaped, store, lengths)
            times, memories = zip(*(measure(job, store) for job in (reducers, estimators, loader)), strict=True)
        if name == "ordinary":
            usual = sum(times)
            continue
        note = f"{sum(times):.0f} s and {usual:.0f} s; peak {max(memories):.0f} MB"
        yield Row(
            f"CPU time to reduce, estimate and load {name}",
            "10 million steps in episodes of 100",
            (sum(times) / usual,),
            note=note,
        )


if __name__ == "__main__":
    if len(sys.argv) > 1:
        import rollbook

        globals()[sys.argv[1]](rollbook, *sys.argv[2:])
    else:
        report(rows)
