import copy
import json
import shutil
import sys
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import gymnasium as gym
import numpy as np
import pytest
import sb3_contrib
import stable_baselines3 as sb3
import torch
from scored import assert_ratios_are_one, log_probs, spec_of
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize
from toys import assert_same_episodes

import rollbook as rb
from rollbook.pipeline.job.policies import PolicySection
from rollbook.pipeline.job.resolver import Resolver
from rollbook.storage.spaces import box, discrete
from rollbook.storage.store import Store
from rollbook.tasks.policies.loaders.exported import read_onnx
from rollbook.tasks.policies.policy import Policy

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning")

GYM_ERA = Path(__file__).parents[3] / "data" / "gym_era"
CARTPOLE = {"obs": box((4,), np.float32), "action": discrete(2)}
PENDULUM = {"obs": box((3,), np.float32), "action": box((1,), np.float32, -2, 2)}
OBS = np.linspace(-1, 1, 12, dtype=np.float32).reshape(3, 4)
SMALL = {"net_arch": [8]}
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def distribution(policy, obs=OBS, spaces=CARTPOLE):
    bound = Policy(spec_of(policy), spaces)
    bound.check()
    return bound.distribution(obs, len(obs))


def predicted(model, env_id, seed, steps, normalize=lambda obs: obs):
    """The actions and the return of Stable-Baselines3's own loop."""
    env, actions, total, state, done = gym.make(env_id, max_episode_steps=steps), [], 0.0, None, False
    obs, _ = env.reset(seed=seed)
    while not done:
        action, state = model.predict(normalize(obs), state, deterministic=True)
        obs, reward, terminated, truncated, _ = env.step(action[()])
        actions, total, done = [*actions, action], total + reward, terminated or truncated
    return np.array(actions), total


def test_a_model_trained_with_vecnormalize_has_the_returns_of_its_own_predict_loop(folder):
    env = VecNormalize(DummyVecEnv([lambda: gym.make("CartPole-v1")] * 4))
    model = sb3.PPO(
        "MlpPolicy", env, n_steps=64, n_epochs=4, learning_rate=0.01, seed=0, device="cpu", policy_kwargs=SMALL
    ).learn(768)
    model.save("model.zip")
    env.save("vecnormalize.pkl")
    seeds = list(range(6))
    expected = [predicted(model, "CartPole-v1", seed, 200, env.normalize_obs)[1] for seed in seeds]

    def returns(**policy):
        data = rb.rollout("CartPole-v1", {**policy, "deterministic": True}, seeds=seeds, max_steps=200)
        return [episode["reward"].sum() for episode in data]

    assert returns(path="model.zip", normalize="vecnormalize.pkl") == expected == returns(object=model)
    with pytest.warns(rb.RollbookWarning, match=r"vecnormalize\.pkl lies beside the model"):
        assert returns(path="model.zip") != expected


OFF_POLICY = {"buffer_size": 1, "policy_kwargs": SMALL}
MODELS = {
    "PPO": (sb3.PPO, "Pendulum-v1", {"policy_kwargs": {**SMALL, "log_std_init": 1}}),
    "PPO-sde": (sb3.PPO, "Pendulum-v1", {"use_sde": True, "policy_kwargs": {**SMALL, "squash_output": True}}),
    "A2C": (sb3.A2C, "CartPole-v1", {}),
    "DQN": (sb3.DQN, "FrozenLake-v1", OFF_POLICY),
    "QRDQN": (sb3_contrib.QRDQN, "CartPole-v1", OFF_POLICY),
    "SAC": (sb3.SAC, "Pendulum-v1", OFF_POLICY),
    "TQC-sde": (sb3_contrib.TQC, "Pendulum-v1", {**OFF_POLICY, "use_sde": True}),
    "TD3": (sb3.TD3, "Pendulum-v1", OFF_POLICY),
    "RecurrentPPO": (sb3_contrib.RecurrentPPO, "Pendulum-v1", {"policy_kwargs": {**SMALL, "lstm_hidden_size": 4}}),
}


def saved(name):
    algorithm, env_id, options = MODELS[name]
    options = {key: dict(value) if isinstance(value, dict) else value for key, value in options.items()}
    model = algorithm("MlpLstmPolicy" if "Recurrent" in name else "MlpPolicy", env_id, seed=0, device="cpu", **options)
    with torch.no_grad():  # A new model's actions are all near 0.
        for weights in model.policy.parameters():
            weights += 0.2 * torch.randn_like(weights)
    model.save(f"{name}.zip")
    return model, env_id


@pytest.mark.parametrize("name", MODELS)
def test_each_algorithm_acts_as_it_predicts_and_scores_its_own_episodes_at_ratio_one(folder, name):
    model, env_id = saved(name)
    options = {"seeds": [0, 1, 2], "max_steps": 8, "num_envs": 2, "episodes_per_shard": 3}
    for seed, episode in enumerate(rb.rollout(env_id, {"path": f"{name}.zip", "deterministic": True}, **options)):
        taken = episode.get("applied_action", episode["action"])
        np.testing.assert_allclose(taken, predicted(model, env_id, seed, 8)[0], atol=1e-5)
    if name == "TD3":  # It has no density.
        return
    data = rb.rollout(env_id, f"{name}.zip", **options)
    assert_ratios_are_one(f"{name}.zip", data)
    batch = data.load()
    obs, action = torch.as_tensor(batch["obs"]), torch.as_tensor(batch["action"])
    if name in ("PPO", "A2C"):
        np.testing.assert_allclose(batch["log_prob"], model.policy.evaluate_actions(obs, action)[1].detach(), atol=1e-5)
        assert name == "A2C" or (batch["applied_action"] != batch["action"]).any()
    elif name == "SAC":
        own = model.actor.action_dist.proba_distribution(*model.actor.get_action_dist_params(obs)[:2])
        own.epsilon = 0
        np.testing.assert_allclose(batch["log_prob"], own.log_prob(action / 2).detach() - np.log(2), atol=1e-3)


class Cameras(gym.Env):
    observation_space = gym.spaces.Dict(
        image=gym.spaces.Box(0, 255, (36, 40, 3), np.uint8), x=gym.spaces.Box(0, 1, (2,))
    )
    action_space = gym.spaces.MultiDiscrete([2, 4])

    def reset(self, *, seed=None, options=None):
        self.observation_space = copy.deepcopy(self.observation_space)  # The class's would be shared.
        self.observation_space.seed(seed)
        return self.observation_space.sample(), {}

    def step(self, action):
        return self.observation_space.sample(), 0.0, True, False, {}


def test_images_dicts_and_several_choices(folder):
    model = sb3.A2C("MultiInputPolicy", Cameras(), seed=0, device="cpu", policy_kwargs=SMALL)
    model.policy.action_net.weight.data *= 100
    model.save("model.zip")
    batch = rb.rollout(Cameras, "model.zip", episodes=4).load()
    obs, _ = model.policy.obs_to_tensor(batch.nested("obs"))
    expected = model.policy.evaluate_actions(obs, torch.as_tensor(batch["action"]))[1].detach()
    np.testing.assert_allclose(batch["log_prob"], expected, atol=1e-5)


def test_a_maskable_model_must_be_given_its_masks(folder):
    model = sb3_contrib.MaskablePPO("MlpPolicy", "Taxi-v4", seed=0, device="cpu", policy_kwargs=SMALL)
    model.save("model.zip")
    with pytest.raises(rb.InputError, match="trained with action masks"):
        rb.rollout("Taxi-v4", "model.zip", episodes=1)
    episode = rb.rollout("Taxi-v4", {"path": "model.zip", "action_mask": "info.action_mask"}, episodes=1, max_steps=9)[
        0
    ]
    masks = np.concatenate([episode["reset_info.action_mask"][None], episode["info.action_mask"][:-1]])
    expected = model.policy.get_distribution(torch.as_tensor(episode["obs"]), masks).distribution.probs.detach()
    np.testing.assert_allclose(episode["action_probs"], expected, atol=1e-6)


# The expected numbers are what each old release itself gave for OBS; tests/data/gym_era/README.md has the details.
@pytest.mark.parametrize(
    ("release", "right"),
    [
        ("sb3-1.0-gym-0.17", [0.39441296, 0.47474986, 0.67211604]),
        ("sb3-1.6-gym-0.23", [0.57079321, 0.58242708, 0.58885133]),
    ],
)
def test_gym_era_files_load_without_gym(monkeypatch, release, right):
    monkeypatch.setitem(sys.modules, "gym", None)
    policy = {"path": GYM_ERA / release / "ppo.zip", "normalize": GYM_ERA / release / "vecnormalize.pkl"}
    np.testing.assert_allclose(distribution(policy).probs[:, 1], right, atol=1e-6)


def test_gym_era_off_policy_files():
    sac = distribution({"path": GYM_ERA / "sb3-1.0-gym-0.17/sac.zip", "deterministic": True}, OBS[:, :3], PENDULUM)
    np.testing.assert_allclose(
        sac.sample(np.zeros((3, 1)))["action"].ravel(), [0.3970416, 0.3592758, 0.3552108], atol=1e-6
    )
    assert distribution(GYM_ERA / "sb3-1.6-gym-0.23/dqn.zip").probs[:, 1].tolist() == [0, 1, 0]


def test_other_spaces_are_refused_with_both_shown(cli):
    shutil.copy(GYM_ERA / "sb3-1.6-gym-0.23/ppo.zip", "model.zip")
    refused = cli("evaluate", "Acrobot-v1", "model.zip")
    assert refused.returncode == 2
    assert all(
        text in " ".join(refused.stderr.split()) for text in ("model.zip", "Box((4,), float32)", "Box((6,), float32)")
    )
    assert json.loads(cli("evaluate", "CartPole-v1", "model.zip", "--episodes", 2, "--json").stdout)["datasets"]
    narrower = {**PENDULUM, "action": box((1,), np.float32, -1, 1)}
    with pytest.raises(rb.InputError, match=r"from \[-2\] to \[2\], but here it is .* from \[-1\] to \[1\]"):
        distribution(GYM_ERA / "sb3-1.0-gym-0.17/sac.zip", OBS[:, :3], narrower)


def test_loading_happens_once_and_leaves_the_global_generators_alone(folder):
    shutil.copy(GYM_ERA / "sb3-1.6-gym-0.23/ppo.zip", "model.zip")
    before = torch.get_rng_state(), np.random.get_state()[1].copy()
    run = Resolver(Path.cwd(), Store.at("runs"))
    plain, exploring = (PolicySection(path="model.zip", epsilon=share).resolve(run, "policy") for share in (0, 0.1))
    assert plain.load() is exploring.load()
    assert torch.equal(torch.get_rng_state(), before[0])
    np.testing.assert_array_equal(np.random.get_state()[1], before[1])


class Net(torch.nn.Module):
    def __init__(self, head=lambda x: x, inputs=4, seed=0):
        super().__init__()
        torch.manual_seed(seed)
        self.layer, self.head = torch.nn.Linear(inputs, 2), head

    def forward(self, obs):
        return self.head(self.layer(obs))


def export(net, path, rows=None, names=None):
    """With a batch axis of any length, unless `rows` fixes it."""
    example = (torch.zeros(rows or 2, net.layer.in_features),)
    if path.endswith(".pt2"):
        shapes = None if rows else [{0: torch.export.Dim("batch")}]
        torch.export.save(torch.export.export(net, example, dynamic_shapes=shapes), path)
    else:
        axes = None if rows else {"obs": {0: "batch"}}
        torch.onnx.export(net, example, path, dynamo=False, input_names=["obs"], output_names=names, dynamic_axes=axes)
    return path


@pytest.mark.parametrize("path", ["net.onnx", "net.pt2"])
@pytest.mark.parametrize("rows", [None, 1, 2])
def test_an_exported_network_gives_the_modules_logits_whatever_its_batch_size(folder, path, rows):
    expected = Net()(torch.from_numpy(OBS)).softmax(1).detach()
    np.testing.assert_allclose(distribution(export(Net(), path, rows)).probs, expected, atol=1e-6)
    np.testing.assert_allclose(distribution(path, OBS[:1]).probs, expected[:1], atol=1e-6)
    with pytest.raises(rb.InputError, match=r"shape \{.*: \(4,\)\}, but here they are \(3,\)"):
        distribution(path, OBS[:, :3])


@pytest.mark.parametrize("path", ["net.onnx", "net.pt2"])
def test_an_exported_gaussian_scores_its_own_episodes_at_ratio_one(folder, path):
    net = Net(lambda x: {"mean": x[:, :1], "log_std": x[:, 1:].tanh()}, inputs=3)
    data = rb.rollout("Pendulum-v1", export(net, path, names=["mean", "log_std"]), episodes=3, max_steps=9)
    assert_ratios_are_one(path, data)
    batch = data.load()
    given = net(torch.from_numpy(batch["obs"]))
    expected = torch.distributions.Normal(given["mean"], given["log_std"].exp()).log_prob(torch.tensor(batch["action"]))
    np.testing.assert_allclose(log_probs(path, batch), expected.detach().ravel(), atol=1e-5)


def test_a_policy_file_gives_the_same_episodes_on_a_cluster(folder, client):
    export(Net(), "net.onnx")
    assert_same_episodes(*(rb.rollout("CartPole-v1", "net.onnx", episodes=6, cluster=each) for each in (None, client)))


def test_a_module_from_an_exported_program_is_a_policy_too(folder):
    module = torch.export.load(export(Net(), "net.pt2")).module()
    np.testing.assert_allclose(distribution(module).probs, Net()(torch.from_numpy(OBS)).softmax(1).detach(), atol=1e-6)


def test_outputs_that_could_be_misread_must_be_named(folder):
    expected = Net()(torch.from_numpy(OBS)).softmax(1).detach()
    with pytest.raises(rb.InputError, match="looks like probabilities"):
        distribution(export(Net(lambda x: x.softmax(1)), "soft.onnx"))
    np.testing.assert_allclose(distribution({"path": "soft.onnx", "outputs": "probs"}).probs, expected, atol=1e-6)
    with pytest.raises(rb.InputError, match="unclear what its outputs"):
        distribution(export(Net(lambda x: (x.sum(1), x)), "two.onnx"))
    greedy = distribution({"path": "two.onnx", "outputs": ["value", "q_values"]})
    np.testing.assert_array_equal(greedy.probs, expected.round())
    with pytest.raises(rb.InputError, match="draws random numbers"):
        distribution(export(Net(lambda x: x + torch.randn_like(x)), "noisy.onnx"))


def test_weights_stored_beside_an_onnx_model_count_in_its_key(folder):
    import onnx

    keys, models = [], []
    for seed in (0, 1):
        Path("weights.bin").unlink(missing_ok=True)
        model = onnx.load(export(Net(seed=seed), "net.onnx"))
        onnx.save(model, "net.onnx", save_as_external_data=True, location="weights.bin", size_threshold=0)
        expected = Net(seed=seed)(torch.from_numpy(OBS)).softmax(1).detach()
        np.testing.assert_allclose(distribution("net.onnx").probs, expected, atol=1e-6)
        keys, models = [*keys, spec_of("net.onnx").key], [*models, Path("net.onnx").read_bytes()]
    assert models[0] == models[1]
    assert keys[0] != keys[1]


@pytest.mark.parametrize("name", ["model.zip", "model.onnx", "model.pt2"])
@pytest.mark.parametrize("content", [b"", b"version https://git-lfs.github.com/spec/v1\n"])
def test_a_corrupt_file_is_bad_input(cli, name, content):
    Path(name).write_bytes(content)
    refused = cli("evaluate", "CartPole-v1", name)
    assert (refused.returncode, "Traceback" in refused.stderr) == (2, False)
    assert "cannot be read as" in " ".join(refused.stderr.split())


@pytest.mark.parametrize(
    ("name", "module", "extra"), [("a.zip", "stable_baselines3", "sb3"), ("a.onnx", "onnxruntime", "onnx")]
)
def test_a_missing_extra_names_its_install_command(folder, monkeypatch, name, module, extra):
    Path(name).touch()
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(rb.InputError, match=rf"pip install 'rollbook\[{extra}\]'"):
        distribution(name)


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        ("weights.pt", "write a factory"),
        ("absent.zip", "does not exist"),
        ({"path": "a.zip", "factory": "a:b"}, "either `factory` or `path`"),
        ({"factory": "random", "normalize": "a.pkl"}, "describes a policy file"),
        ({"path": "a.zip", "action_transform": "clip"}, "belongs beside `policy`"),
        ({"factory": "random", "action_mask": "mask"}, "info.<key> or obs.<key>"),
        ({"path": GYM_ERA / "sb3-1.6-gym-0.23/dqn.zip", "device": "cuda:99"}, "cannot use the device"),
    ],
)
def test_a_wrong_policy_section_is_explained(folder, policy, message):
    Path("weights.pt").touch()
    with pytest.raises(rb.InputError, match=message):
        distribution(policy)


@needs_gpu
@pytest.mark.parametrize("name", ["A2C", "DQN", "SAC", "RecurrentPPO", "pt2"])
def test_a_policy_file_on_cuda_equals_the_cpu(folder, name):
    env_id, path = ("CartPole-v1", export(Net(), "net.pt2")) if name == "pt2" else (saved(name)[1], f"{name}.zip")
    allocated = torch.cuda.memory_stats().get("allocation.all.allocated", 0)
    batch = rb.rollout(env_id, {"path": path, "device": "cuda"}, episodes=4, max_steps=8).load()
    assert torch.cuda.memory_stats()["allocation.all.allocated"] > allocated
    np.testing.assert_allclose(log_probs(path, batch), batch["log_prob"], atol=5e-3)  # cuDNN may use TF32.


@pytest.mark.parametrize("starts", [True, False])
def test_onnx_on_a_gpu_keeps_float32_and_never_falls_back_in_silence(monkeypatch, starts):
    """With a stand-in for a session, which has only the CPU if the GPU's libraries are missing."""
    import onnxruntime

    session = mock.Mock(spec=onnxruntime.InferenceSession)
    session.get_providers.return_value = ["CUDAExecutionProvider"] * starts + ["CPUExecutionProvider"]
    session.get_inputs.return_value = [SimpleNamespace(name="obs", type="tensor(float)", shape=["batch", 4])]
    session.get_outputs.return_value = []
    monkeypatch.setattr(onnxruntime, "InferenceSession", make := mock.Mock(return_value=session))
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: ["CUDAExecutionProvider"])
    if not starts:
        with pytest.raises(rb.InputError, match="would run on the CPU"):
            read_onnx("model.onnx", "cuda:1")
        return
    read_onnx("model.onnx", "cuda:1")
    assert make.call_args.args[2] == [("CUDAExecutionProvider", {"device_id": "1", "use_tf32": "0"})]
    session.disable_fallback.assert_called_once()
