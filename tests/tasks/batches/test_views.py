from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from ragged import as_batch, lengths, make_episodes

import rollbook as rb
from rollbook import ViewRequirement as View
from rollbook.storage.spaces import box, discrete

offset = st.integers(-9, 9)
timesteps = (
    offset
    | st.lists(offset, min_size=1, max_size=4)
    | st.builds(lambda a, n: f"{a}:{a + n}", offset, st.integers(0, 4))
)


def slow_view(rows, time, timesteps, fill_mode, absolute=False):
    def one(step):
        step = step if absolute else time + step
        if 0 <= step < len(rows):
            return rows[step]
        return np.zeros_like(rows[0]) if fill_mode == "zeros" else rows[0 if step < 0 else -1]

    if isinstance(timesteps, str):
        first, last = map(int, timesteps.split(":"))
        timesteps = range(first, last + 1)
    return one(timesteps) if isinstance(timesteps, int) else np.array([one(step) for step in timesteps])


def buffered(episode):
    """Buffers allocated ahead, with rubbish past the cursor."""
    buffers = {name: np.concatenate([episode[name], 99 + episode[name]]) for name in ("obs", "action", "reward")}
    return SimpleNamespace(buffers=buffers, cursor=len(episode["reward"]))


def forms(episodes):
    batch = as_batch(episodes)
    return batch, [batch.episode(place) for place in range(len(batch))], [buffered(each) for each in episodes]


def view_of(view, trajectories, is_training):
    return rb.get_trajectory_view(SimpleNamespace(views={"x": view}), trajectories, is_training)["x"]


@settings(max_examples=150)
@given(
    lengths,
    st.sampled_from(["obs", "action", "reward"]),
    timesteps,
    st.sampled_from(["zeros", "tile"]),
    st.booleans(),
    st.booleans(),
)
def test_training_views_equal_a_slow_loop(lengths, column, timesteps, fill_mode, only_first, time_major):
    episodes = make_episodes(lengths)
    view = View(column, timesteps, fill_mode, "only_first" if only_first else "all", time_major=time_major)
    expected = np.array(
        [
            slow_view(episode[column], time, timesteps, fill_mode)
            for episode, length in zip(episodes, lengths, strict=True)
            for time in range(1 if only_first else length)
        ]
    )
    expected = expected.swapaxes(0, 1) if time_major and not isinstance(timesteps, int) else expected
    for form in forms(episodes):
        np.testing.assert_array_equal(view_of(view, form, True), expected, strict=True)


@given(lengths, st.lists(st.integers(0, 9), min_size=1, max_size=3), st.sampled_from(["zeros", "tile"]))
def test_absolute_views_equal_a_slow_loop(lengths, timesteps, fill_mode):
    episodes = make_episodes(lengths)
    expected = [slow_view(e["obs"], 0, timesteps, fill_mode, True) for e in episodes for _ in e["reward"]]
    for form in forms(episodes):
        np.testing.assert_array_equal(view_of(View("obs", timesteps, fill_mode, absolute=True), form, True), expected)


@given(lengths, st.sampled_from([("obs", "-3:0", "tile"), ("obs", 0, "zeros"), ("action", [-1, -4], "zeros")]))
def test_inference_gives_a_row_for_each_newest_observation(lengths, case):
    episodes = make_episodes(lengths)
    expected = [slow_view(episode[case[0]], len(episode["reward"]), *case[1:]) for episode in episodes]
    for form in forms(episodes):
        np.testing.assert_array_equal(view_of(View(*case), form, False), expected)


def test_a_trajectory_that_has_not_acted_yet_is_padded():
    fresh = SimpleNamespace(buffers={"obs": [[1.0, 2.0]], "action": []}, cursor=0)
    older = SimpleNamespace(buffers={"obs": [[3.0, 4.0], [5.0, 6.0]], "action": [[7, 8]]}, cursor=1)
    assert view_of(View("action", -1), [fresh, older, fresh], False).tolist() == [[0, 0], [7, 8], [0, 0]]
    assert view_of(View("obs", "-1:0"), [fresh], False).tolist() == [[[0, 0], [1, 2]]]
    assert view_of(View("reward", -1), [SimpleNamespace(buffers={"reward": []}, cursor=0)], False).tolist() == [0]


def test_a_model_may_ask_for_other_views_in_training():
    class Model:
        def get_view_requirements(self, is_training):
            return {"obs": View()} | ({"action": View()} if is_training else {})

    batch = as_batch(make_episodes([2, 3]))
    assert list(rb.get_trajectory_view(Model(), batch)) == ["obs"]
    np.testing.assert_array_equal(rb.get_trajectory_view(Model(), batch, is_training=True)["action"], batch["action"])


def test_nested_observations_keep_their_nesting():
    inner = {"type": "Tuple", "spaces": [discrete(9), box((), float)]}
    columns = {"length": [2], "terminated": [False], "truncated": [True], "obs.a.0": [1, 2], "obs.a.1": [0.5, 0.25]}
    columns |= {"final_obs.a.0": [3], "final_obs.a.1": [0.125]}
    batch = rb.Batch(
        {k: np.array(v) for k, v in columns.items()}, spaces={"obs": {"type": "Dict", "spaces": {"a": inner}}}
    )
    first, second = view_of(View("obs", 1), batch, True)["a"]
    assert (first.tolist(), second.tolist()) == ([2, 3], [0.25, 0.125])


def test_what_is_absent_is_never_read_as_zero():
    batch = as_batch(make_episodes([2, 2]))
    sparse = batch.with_columns({"info.x": np.ones(4), "has.info.x": np.array([True, False, True, False])})
    assert view_of(View("info.x", -1), sparse, True).tolist() == [0, 1, 0, 1]
    with pytest.raises(rb.InputError, match=r"info\.x has no value at episode 0, step 1"):
        view_of(View("info.x"), sparse, True)
    log = replace(batch, columns={name: rows for name, rows in batch.columns.items() if name != "final_obs"})
    assert not view_of(View("obs", 1), log.select([0]), True)[-1].any()
    with pytest.raises(rb.InputError, match="episode 1 did not terminate"):
        view_of(View("obs", 1), log, True)


@pytest.mark.parametrize(
    ("view", "message"),
    [
        (View("obs", "-1:1"), "'x' asks for 'obs' at \\+1, which lies in the future"),
        (View("action"), "'x' asks for the current step's 'action'"),
        (View("reward", [-1, 0]), "current step's 'reward'"),
        (View("info.speed"), "current step's 'info.speed'"),
        (View("action", -1, "tile"), "first step is the current one"),
        (View("length"), "not a step's"),
        (View("acton", -1), "Did you mean 'action'"),
    ],
)
def test_inference_refuses_what_is_not_known_yet(view, message):
    with pytest.raises(rb.InputError, match=message):
        view_of(view, as_batch(make_episodes([3])), False)


@pytest.mark.parametrize(
    "options",
    [{"timesteps": t} for t in ("0:-3", "3", [], 1.5, [0.5], "0:99999999999")]
    + [{"fill_mode": "zero"}, {"repeat_mode": "first"}, {"timesteps": -1, "absolute": True}],
)
def test_a_wrong_view_is_refused_when_it_is_made(options):
    with pytest.raises(rb.InputError, match=next(iter(options))):
        View(**options)


@pytest.mark.parametrize("obs", [{"at": {"x": [1, 2, 3, 9]}}, [{"at": {"x": x}} for x in (1, 2, 3)] + [None]])
def test_a_trajectorys_dict_observations_keep_their_nesting(obs):
    trajectory = SimpleNamespace(buffers={"obs": obs}, cursor=2)
    assert view_of(View("obs", "-3:0"), [trajectory], False)["at"]["x"].tolist() == [[0, 1, 2, 3]]
    assert view_of(View("obs.at.x", 1), [trajectory], True).tolist() == [2, 3]
    batch = rb.LearnerConnectorPipeline([rb.connectors.AddNextObservations()])(episodes=[trajectory])
    assert batch["next_obs"]["at"]["x"].tolist() == [2, 3]
    with pytest.raises(rb.InputError, match=r"trajectory 1 has no 'obs\.at\.x'"):
        view_of(View("obs"), [trajectory, SimpleNamespace(buffers={}, cursor=0)], False)
