import pickle

import numpy as np
import pytest
from ragged import as_batch, make_episodes

import rollbook as rb
from rollbook import LearnerConnectorPipeline as Pipeline
from rollbook import connectors as pieces
from rollbook.pipeline.api.common import store_or_temporary
from rollbook.pipeline.job.base import Section, validate
from rollbook.pipeline.job.connectors import ConnectorsField, resolve_connectors
from rollbook.pipeline.job.resolver import Resolver
from rollbook.tasks.connectors.chain import STEPS_IN, STEPS_OUT


class Log(list):
    def log_value(self, key, value):
        self.append((key, value))


@pytest.fixture
def batch():
    return as_batch(make_episodes([3, 1, 5]))


def test_pieces_share_the_batch_and_get_the_keywords_that_they_name(batch):
    def first(batch, shared_data):
        assert batch == shared_data == {}
        shared_data["note"] = 1
        return {"a": 1}

    def second(*, rl_module, batch, episodes, explore, shared_data, metrics, **others):
        batch["b"] = rl_module, len(episodes), explore, dict(shared_data), metrics, others

    pipeline = Pipeline([first, second])
    for _ in range(2):
        result = pipeline(episodes=batch, rl_module="module", explore=True, extra=5)
        assert result == {"a": 1, "b": ("module", 3, True, {"note": 1}, None, {"extra": 5})}


def test_steps_and_times_are_logged_once_through_nesting(batch):
    log, inner = Log(), Pipeline([pieces.CutEpisodes(4), pieces.CutEpisodes(2)])
    result = Pipeline([pieces.FilterEpisodes(min_length=2), inner, pieces.AddPositions()])(episodes=batch, metrics=log)
    assert (result["episode"].tolist(), result["step"].tolist()) == ([0, 0, 2, 2], [0, 1, 0, 1])
    assert (log[0], log[-1]) == ((STEPS_IN, 9), (STEPS_OUT, 4))
    names = ["FilterEpisodes", "CutEpisodes", "CutEpisodes_2", "AddPositions"]
    assert [key.rpartition("/")[2] for key, _ in log[1:-1]] == names
    assert all(seconds > 0 for _, seconds in log[1:-1])


@pytest.mark.parametrize("as_list", [False, True])
def test_a_piece_edits_episodes_as_a_list_and_the_originals_stay(batch, as_list):
    def edit(episodes):
        del episodes[1]
        episodes[0]["reward"] *= 2
        episodes[1] = episodes[1][1:3]
        episodes.append(episodes[0][:1])

    original, log = as_batch(make_episodes([3, 1, 5])), Log()
    source = [batch.episode(place) for place in range(3)] if as_list else batch
    result = Pipeline([edit, pieces.AddColumns(), pieces.AddNextObservations()])(episodes=source, metrics=log)
    reward = original["reward"]
    np.testing.assert_array_equal(result["reward"], [*2 * reward[:3], *reward[5:7], 2 * reward[0]])
    np.testing.assert_array_equal(result["next_obs"][[2, 4, 5]], [original["final_obs"][0], *original["obs"][[7, 1]]])
    assert result["terminated"].tolist() == [0, 0, 1, 0, 0, 0]
    assert result["truncated"].tolist() == [0, 0, 0, 0, 1, 1]
    assert log[-1] == (STEPS_OUT, 6)
    np.testing.assert_array_equal(np.concatenate([e["reward"] for e in source]) if as_list else batch["reward"], reward)


def test_anything_with_a_length_passes_through_the_users_own_pieces():
    log = Log()
    Pipeline([lambda episodes: episodes.remove([1])])(episodes=[[1, 2, 3], [1]], metrics=log)
    assert (log[0], log[-1]) == ((STEPS_IN, 4), (STEPS_OUT, 3))


def test_pieces_are_found_by_name_or_class():
    def mine():
        pass

    pipeline = Pipeline([pieces.AddColumns()])
    pipeline.prepend(pieces.ClipRewards())
    pipeline.append(mine)
    pipeline.insert_before("mine", pieces.FrameStack())
    pipeline.insert_after(pieces.ClipRewards, pieces.CutEpisodes(3))
    pipeline.remove("AddColumns")
    assert repr(pipeline) == "LearnerConnectorPipeline([ClipRewards, CutEpisodes, FrameStack, mine])"
    with pytest.raises(rb.InputError, match=r"no piece 'ClipReward'\. Did you mean 'ClipRewards'"):
        pipeline.remove("ClipReward")
    with pytest.raises(rb.InputError, match="no piece 'ToTensors'"):
        pipeline.insert_after(pieces.ToTensors, mine)
    with pytest.raises(rb.InputError, match="is a class"):
        pipeline.append(pieces.AddColumns)


@pytest.mark.parametrize(
    "late", [pieces.CutEpisodes(2), pieces.FlattenObservations(), pieces.NormalizeObservations(0, 1)]
)
def test_a_piece_that_would_leave_the_batch_stale_is_refused(batch, late):
    with pytest.raises(rb.InputError, match=f"{type(late).__name__} .*'obs'"):
        Pipeline([pieces.AddObservations(), late])(episodes=batch)


class Estimate(Section):
    connectors: ConnectorsField = []


def resolved(connectors, folder):
    section = validate(Estimate, {"connectors": connectors})
    return resolve_connectors(section.connectors, Resolver(folder, store_or_temporary(None)), "connectors")


def test_a_jobs_connectors_change_the_episodes(batch, folder, write):
    write("own_pieces.py", "def double(episodes, batch):\n    batch['reward'] = 2 * episodes.data['reward']\n")
    listed = [{"filter_episodes": {"min_length": 2}}, {"clip_rewards": {"high": 2}}, "own_pieces:double"]
    spec = resolved(listed, folder)
    done = pickle.loads(pickle.dumps(spec)).apply(batch)
    assert (done.steps_in, done.steps_out, done.batch.index.tolist()) == (9, 8, [0, 2])
    np.testing.assert_array_equal(done.batch["reward"], 2 * np.minimum(np.delete(batch["reward"], 3), 2))
    assert resolved(listed, folder).key == spec.key != resolved(listed[::-1], folder).key
    write("own_pieces.py", "def double():\n    1 / 0\n")
    assert resolved(listed, folder).key != spec.key
    with pytest.raises(rb.RunError, match=r"(?s)connectors failed on episodes 0 to 2.*ZeroDivisionError"):
        resolved(listed, folder).apply(batch)


def test_a_filter_may_leave_nothing(batch, folder):
    listed = [{"filter_episodes": {"min_return": 99}}, "flatten_observations", {"cut_episodes": {"max_steps": 1}}]
    assert resolved(listed, folder).apply(batch).steps_out == 0


@pytest.mark.parametrize(
    ("connectors", "message"),
    [
        (["clip_reward"], "Did you mean 'clip_rewards'"),
        ([{"clip_rewards": {"lo": 1}}], "unknown key 'lo'"),
        ([{"clip_rewards": {"low": 2}}], "empty"),
        ([{"clip_rewards": None, "flatten_observations": None}], "one piece"),
        ([pieces.FrameStack()], "give it `views`"),
    ],
)
def test_wrong_connectors_in_a_job_are_refused(batch, folder, connectors, message):
    with pytest.raises(rb.InputError, match=message):
        resolved(connectors, folder).apply(batch)


def nest_rewards(episodes, batch):
    batch["kept"] = {"inner": episodes.data["reward"]}


@pytest.mark.parametrize("early", [[nest_rewards], [pieces.AddColumns(), pieces.ToTensors()]])
def test_nested_arrays_and_tensors_cannot_go_stale_either(batch, early):
    with pytest.raises(rb.InputError, match="from 9 steps to 5"):
        Pipeline([*early, pieces.CutEpisodes(2)])(episodes=batch)


def test_statistics_are_not_taken_over_a_nan():
    episodes = [{"obs": np.array([[0.0, 1.0], [2.0, np.nan]]), "reward": np.zeros(2)}]
    with pytest.raises(rb.InputError, match="obs is NaN or infinite at episode 0, step 1"):
        pieces.NormalizeObservations.fit(episodes)


def test_an_episode_may_have_flags_for_each_step_and_its_final_observation_last():
    ended = {"obs": [1.0, 2.0, 3.0], "reward": [1.0, 1.0], "terminated": [False, True]}
    cut = {"obs": [4.0, 5.0], "reward": [1.0], "truncated": [True]}
    advantages = pieces.GeneralizedAdvantageEstimation(lambda obs: obs, gamma=1, lambda_=1)
    result = Pipeline([pieces.AddNextObservations(), advantages])(episodes=[ended, cut])
    assert (result["next_obs"].tolist(), result["value_target"].tolist()) == ([2, 3, 5], [2, 1, 6])


@pytest.mark.parametrize("piece", [pieces.AddNStepReturns(2), pieces.GeneralizedAdvantageEstimation(lambda obs: obs)])
def test_flags_under_another_name_are_not_bootstrapped_over(piece):
    with pytest.raises(rb.InputError, match="have 'dones', but"):
        Pipeline([piece])(episodes=[{"obs": [1.0, 2.0], "reward": [1.0], "dones": [True]}])
