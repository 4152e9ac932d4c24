import itertools
from functools import cache

import numpy as np
import pytest
from known_tasks import cliff, stored

import rollbook as rb
from rollbook.testing import CliffPolicy, check_estimate, get_cliff_walking_wall_policy_and_data, solve_cliff

pytestmark = pytest.mark.filterwarnings("ignore::rollbook.RollbookWarning")

CLASSES = {
    "pdis": rb.ImportanceSampling,
    "snpdis": rb.WeightedImportanceSampling,
    "dm": rb.DirectMethod,
    "dr": rb.DoublyRobust,
}


@cache
def walks(epsilon, seed, episodes=64):
    return get_cliff_walking_wall_policy_and_data(episodes, 0.99, epsilon, seed)


@pytest.mark.parametrize(
    ("behavior", "target"), [pair for pair in itertools.product([0.2, 0.5, 0.8], repeat=2) if pair != (0.2, 0.8)]
)
def test_dm_and_dr_are_within_one_std_from_64_cliff_episodes(behavior, target):
    exact = solve_cliff(target, 0.99)
    for kind in (rb.DirectMethod, rb.DoublyRobust):
        errors = []
        for seed in range(5):
            estimator, batch = kind(policy=CliffPolicy(target), gamma=0.99), walks(behavior, seed)[1]
            estimator.train(batch)
            errors.append(abs(estimator.estimate(batch)["v_target"] - exact.value))
        assert np.median(errors) < exact.std


def test_dm_is_within_a_twentieth_from_1000_cliff_episodes():
    _, batch, mean, std = walks(0.5, 0, 1000)
    exact = solve_cliff(0.5, 0.99)
    assert (mean, std) == pytest.approx((exact.value, exact.std), abs=4 * exact.std / np.sqrt(1000))
    estimator = rb.DirectMethod(policy=CliffPolicy(0.2), gamma=0.99)
    estimator.train(batch)
    assert estimator.estimate(batch)["v_target"] == pytest.approx(solve_cliff(0.2, 0.99).value, abs=0.05)


@pytest.mark.parametrize("name", CLASSES)
def test_a_class_gives_the_figures_of_estimate_for_a_batch_or_a_dataset(tmp_path, name):
    batch = cliff().sample(CliffPolicy(0.3).probs, 100, 0)
    data = stored(batch, tmp_path, 30)
    entry = rb.estimate(data, CliffPolicy(0.2), gamma=0.9, estimators=name)[name]
    for given in (batch, data):
        estimator = CLASSES[name](policy=CliffPolicy(0.2), gamma=0.9)
        assert list(estimator.train(given)) == (["loss"] if name in ("dm", "dr") else [])
        found = estimator.estimate(given)
        assert set(found) == {"v_target", "v_target_std", "v_behavior", "v_behavior_std", "v_gain", "v_delta"}
        assert found == pytest.approx({key: entry[key] for key in found}, abs=1e-9)


def test_training_adds_to_earlier_batches_and_must_come_first():
    narrow, broad = walks(0.2, 0)[1], walks(0.8, 0)[1]
    estimator = rb.DirectMethod(policy=CliffPolicy(0.5), gamma=0.99)
    with pytest.raises(rb.InputError, match="Call train"):
        estimator.estimate(narrow)
    estimator.train(narrow)
    with pytest.warns(rb.RollbookWarning, match="unreliable.*never tried"):
        estimator.estimate(narrow)
    estimator.train(broad)
    estimator.train(narrow)
    assert estimator.estimate(narrow)["v_target"] == pytest.approx(solve_cliff(0.5, 0.99).value, abs=0.02)


def test_check_estimate_takes_rllibs_settings_and_can_fail(capsys):
    policy, batch, mean, std = walks(0.2, 0)
    config = {"n_iters": 60, "minibatch_size": 64, "polyak_coef": 1.0, "lr": 0.01}
    config["model_config"] = {"fcnet_hiddens": [], "activation": "relu"}
    given = {"estimator_cls": rb.DoublyRobust, "gamma": 0.99, "policy": policy, "batch": batch, "seed": 0}
    check_estimate(**given, q_model_config=config, mean_ret=mean, std_ret=std)
    assert f"true return {mean:.2f}" in capsys.readouterr().out
    with pytest.raises(AssertionError, match="not within one standard deviation"):
        check_estimate(**given, q_model_config={}, mean_ret=mean + 2 * std, std_ret=std)
