import pytest
from lotteries import lottery, put
from tensorboard.backend.event_processing.event_multiplexer import EventMultiplexer

import rollbook as rb


def test_tensorboard_reads_a_step_for_each_checkpoint(cli):
    for seed in range(2):
        for step, value in (("900", 1), ("2k", 2), ("10000", 3)):
            put("runs", f"ppo/seed={seed},step={step}", [value + seed - 1, value + seed + 1])
    rb.reprocess({"store": "runs", "datasets": {"ppo": lottery(0)}})
    estimate = {"dataset": "a", "target": "random", "estimators": ["pdis"]}
    result = rb.run({"store": "runs", "datasets": {"a": lottery(0.5)}, "estimates": {"e": estimate}})
    for _ in range(2):
        assert cli("report", "runs", "--tensorboard", "board").returncode == 0
    board = EventMultiplexer().AddRunsFromDirectory("board").Reload()
    assert set(board.Runs()) == {"a", "ppo/seed=0", "ppo/seed=1"}
    points = board.Scalars("ppo/seed=1", "PERFORMANCE/return_mean")
    assert [(point.step, point.value) for point in points] == [(900, 2), (2000, 3), (10000, 4)]
    expected = result["datasets"]["a"]["metrics"] | {"ESTIMATE/e/pdis": result["estimates"]["e"]["pdis"]["v_target"]}
    assert {tag: board.Scalars("a", tag)[0].value for tag in board.Runs()["a"]["scalars"]} == pytest.approx(expected)


def test_names_that_differ_only_in_case_keep_their_own_folders(folder):
    for name, value in {"PPO": 1, "ppo": 2}.items():
        put("runs", name, [value, value])
    rb.reprocess({"store": "runs", "datasets": {"PPO": lottery(0), "ppo": lottery(0)}})
    for names in (["PPO"], ["ppo"], ["ppo", "PPO"]):
        rb.report("runs", *names, tensorboard="board")
    board = EventMultiplexer().AddRunsFromDirectory("board").Reload()
    assert len({run.lower() for run in board.Runs()}) == len(board.Runs()) == 2
    assert {run[:3]: board.Scalars(run, "PERFORMANCE/return_mean")[0].value for run in board.Runs()} == {
        "PPO": 1,
        "ppo": 2,
    }
