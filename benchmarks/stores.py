"""What a store costs as a sweep grows, and when each request takes 100 ms."""

import json
import os
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx
from harness import Row, cpu_seconds, report

import rollbook as rb

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests" / "support"))
from s3_server import environment, moto_server

SMALL = "--small" in sys.argv
LATENCY_SECONDS = 0.1


def write_checkpoint(path: Path, random: np.random.Generator) -> None:
    """A linear policy for CartPole."""
    helper, weights = onnx.helper, random.normal(size=(4, 2)).astype(np.float32)
    graph = helper.make_graph(
        [helper.make_node("MatMul", ["obs", "weights"], ["logits"])],
        "policy",
        [helper.make_tensor_value_info("obs", onnx.TensorProto.FLOAT, ["batch", 4])],
        [helper.make_tensor_value_info("logits", onnx.TensorProto.FLOAT, ["batch", 2])],
        [onnx.numpy_helper.from_array(weights, "weights")],
    )
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8), path)


def idle_sweep(folder: Path) -> Iterator[Row]:
    few, many = (5, 50) if SMALL else (50, 500)

    def sweep(count: int) -> Path:
        (own := folder / str(count)).mkdir()
        for step in range(count):
            write_checkpoint(own / f"{step}.onnx", np.random.default_rng(step))
        policy = {"path": "{step}.onnx", "outputs": "logits"}
        dataset = {"env": "CartPole-v1", "policy": policy, "episodes": 2, "episodes_per_shard": 1, "max_steps": 5}
        (job := own / "job.yaml").write_text(json.dumps({"store": "store", "datasets": {"sweep": dataset}}))
        rb.run(job)
        return job

    def idle(job: Path) -> float:
        began = cpu_seconds()
        assert not any(counts["computed"] for counts in rb.run(job)["work"].values())
        return cpu_seconds() - began

    small, large = sweep(few), sweep(many)
    # Ten small rounds are as much work as a large one, so they get their share of full garbage collections.
    pairs = [(idle(large), np.mean([idle(small) for _ in range(many // few)])) for _ in range(5)]
    work = f"A round with nothing new on {many} checkpoints"
    yield Row(work, f"one on {few}, CPU time", tuple(a / b for a, b in pairs), at_most=12)
    yield Row(f"{work}, CPU seconds", "", tuple(a for a, _ in pairs), at_most=3)


def with_latency() -> Iterator[Row]:
    """The server shares this process, so its own work counts against Rollbook."""
    requests: list[str] = []
    latency = 0.0

    def delay(request, answer):
        requests.append(request.path)
        time.sleep(latency)
        return answer()

    def timed(work: str, jobs: list[dict], at_most: float) -> Row:
        nonlocal latency
        seconds, latency = [], LATENCY_SECONDS
        for job in jobs:
            requests.clear()
            began = time.perf_counter()
            rb.run(job)
            seconds.append(time.perf_counter() - began)
        latency, note = 0.0, f"{len(requests):,} requests"
        return Row(f"{work} on S3 with 100 ms of latency, seconds", "", tuple(seconds), at_most=at_most, note=note)

    datasets, shards = (4, 10) if SMALL else (20, 100)
    cartpole = {"env": "CartPole-v1", "policy": "random"}
    with moto_server(delay) as endpoint:
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            del os.environ[name]
        os.environ.update(environment(endpoint))

        seeded = {f"d{seed}": cartpole | {"episodes": 4, "seed": seed} for seed in range(datasets)}
        rb.run(job := {"store": "s3://bucket/idle", "datasets": seeded})
        yield timed(f"A round with nothing new on {datasets} datasets", [job] * 3, at_most=3)

        sharded = {"a": cartpole | {"episodes": 2 * shards, "episodes_per_shard": 2}}
        rb.run(job := {"store": "s3://bucket/metric", "datasets": sharded})
        jobs = [job | {"metrics": {"new": {"of": "reward", "single_episode": how}}} for how in ("max", "min", "last")]
        yield timed(f"One new metric over {shards} small shards", jobs, at_most=10)


def rows() -> Iterator[Row]:
    yield from with_latency()
    with tempfile.TemporaryDirectory() as folder:
        yield from idle_sweep(Path(folder))


if __name__ == "__main__":
    report(rows)
