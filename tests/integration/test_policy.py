"""`load_policy`: a trained policy in a plain Gymnasium loop."""

import functools
import json
import shutil
import tempfile
from pathlib import Path
from unittest import mock

import flax.linen as nn
import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import policy_envs
import pytest
from dataset_files import write_npz_episode
from helpers import mark_slow, read_json

import jaxrl
from jaxrl import NonFiniteError, UserError
from jaxrl.envs.batched import BatchedEnv
from jaxrl.envs.factory import generate_env_seeds

FIXTURES = Path(__file__).parents[1] / "fixtures"
PPO = {"algorithm": "ppo", "rollout_length": 8, "minibatches": 1, "epochs": 1, "steps": 16}
RUNS = {
    "vector": {**PPO, "env": "Signal", "normalize_observations": True},
    "stacked": {**PPO, "env": "Signal", "frame_stack": 3},
    "recurrent": {**PPO, "env": "Signal", "recurrent": True},
    "masked": {**PPO, "env": "MaskedSignal"},
    "dict": {"algorithm": "dqn", "env": "MaskedDict", "steps": 1, "replay_capacity": 100},
    "pair": {**PPO, "env": "MaskedPair"},
    "r2d2": {"algorithm": "r2d2", "env": "CenteredSignal", "steps": 1, "replay_capacity": 2000},
    "mixed": {**PPO, "env": "MixedSignal"},
    "continuous": {"algorithm": "sac", "env": "ContinuousSignal", "steps": 1},
}


@functools.cache
def _train_shared_run(name):
    directory = tempfile.TemporaryDirectory(prefix="jaxrl-tests-")
    settings = RUNS[name] | {"env": f"policy_envs:{RUNS[name]['env']}"}
    jaxrl.train(
        **settings, run_dir=directory.name, num_envs=2, hidden_size=16, eval_episodes=0, quiet=True
    )
    return directory


def get_run(name):
    return _train_shared_run(name).name


def get_evaluation_seed(seed, step):
    (env_seed,) = generate_env_seeds((seed, step), 1, evaluation=True)
    return env_seed


def play_episode(policy, env, seed):
    actions = []
    observation, info = env.reset(seed=seed)
    policy.reset()
    is_done = False
    while not is_done:
        mask = env.action_masks() if hasattr(env, "action_masks") else None
        actions.append(policy.predict(observation, info, action_mask=mask))
        observation, _, terminated, truncated, info = env.step(actions[-1])
        is_done = terminated or truncated
    return actions


@pytest.mark.parametrize(
    "name",
    [
        "vector",
        "masked",
        *map(mark_slow, ["recurrent", "stacked", "dict", "pair", "continuous", "mixed", "r2d2"]),
    ],
)
def test_predict_reproduces_the_actions_of_evaluate(name):
    run_dir = get_run(name)
    policy_envs.actions.clear()
    for seed in range(3):
        jaxrl.evaluate_run(run_dir, 1, seed=seed, epsilon=0)
    expected = list(policy_envs.actions)

    policy = jaxrl.load_policy(run_dir)
    env = getattr(policy_envs, RUNS[name]["env"])()
    seeds = [get_evaluation_seed(seed, policy.step) for seed in range(3)]
    actions = [action for seed in seeds for action in play_episode(policy, env, seed)]
    assert jax.tree.map(type, actions) == jax.tree.map(type, expected)
    jax.tree.map(functools.partial(np.testing.assert_allclose, rtol=1e-6), actions, expected)
    assert len(set(map(repr, actions))) > 1


def test_epsilon_and_seed_reproduce_an_exploring_evaluation():
    run_dir = get_run("vector")
    policy_envs.actions.clear()
    jaxrl.evaluate_run(run_dir, 1, seed=5, epsilon=1)
    expected = list(policy_envs.actions)
    policy = jaxrl.load_policy(run_dir, epsilon=1, seed=5)
    seed = get_evaluation_seed(5, policy.step)
    assert play_episode(policy, policy_envs.Signal(), seed) == expected
    assert play_episode(jaxrl.load_policy(run_dir), policy_envs.Signal(), seed) != expected


class PixelHash(nn.Module):
    """Unlike an untrained torso, it changes its action when a few pixels change."""

    @nn.compact
    def __call__(self, frames):
        pixels = frames.reshape(len(frames), -1)
        outputs = nn.Dense(7)(pixels / pixels.max(axis=1, keepdims=True))
        return jnp.sin(100 * outputs[:, 1:]), outputs[:, 0]


def build_hashing_agent(config, spec):
    return jaxrl.build_agent(config, spec).replace(network=PixelHash())


@pytest.mark.slow
@pytest.mark.parametrize("obs_type", ["rgb", "grayscale"])
def test_screens_of_ale_reproduce_the_actions_of_evaluate(obs_type):
    import ale_py

    if "ALE/Pong-v5" not in gymnasium.registry:
        ale_py.register_v5_envs()
    settings = {"noop_max": 1, "max_game_steps": 200, "agent": build_hashing_agent}
    jaxrl.train(**PPO, env="Pong", run_dir="run", num_envs=2, eval_episodes=0, **settings)
    with mock.patch.object(BatchedEnv, "send", autospec=True, side_effect=BatchedEnv.send) as send:
        jaxrl.evaluate_run("run", 1, epsilon=0, agent=build_hashing_agent)
    expected = [call.args[1].item() for call in send.call_args_list[-200:]]

    env = gymnasium.make("ALE/Pong-v5", obs_type=obs_type, frameskip=1, repeat_action_probability=0)
    env.reset(seed=0)
    screen, *_ = env.step(0)  # the one no-op frame of `noop_max`
    env = gymnasium.wrappers.MaxAndSkipObservation(env, 4)
    policy = jaxrl.load_policy("run", agent=build_hashing_agent)
    actions = []
    for _ in expected:
        actions.append(policy.predict(screen))
        screen, *_ = env.step(actions[-1])
    assert actions == expected
    assert len(set(actions)) == 6

    policy.reset()
    assert policy.predict(np.stack([screen] * 3)).shape == (3,)
    with pytest.raises(UserError, match=r"is float64\[210, 160.*takes uint8 Atari screens"):
        policy.predict(screen / 255)


@pytest.mark.parametrize("name", ["masked", *map(mark_slow, ["recurrent", "stacked", "dict"])])
def test_batch_of_a_vector_env_acts_like_separate_policies(name):
    """The copies' episodes have different lengths, so that they are reset one at a time."""
    env_class = getattr(policy_envs, RUNS[name]["env"])
    lengths = (3, 4)
    envs = gymnasium.vector.SyncVectorEnv(
        [
            lambda length=length: gymnasium.wrappers.TimeLimit(env_class(), length)
            for length in lengths
        ]
    )
    policy = jaxrl.load_policy(get_run(name))
    observations, infos = envs.reset(seed=[0, 1])
    has_ended = np.zeros(2, bool)
    actions = [[], []]
    for _ in range(40):
        batch = policy.predict(observations, infos)
        for index in np.flatnonzero(~has_ended):
            actions[index].append(batch[index])
        observations, _, terminated, truncated, infos = envs.step(batch)
        policy.reset(has_ended)
        has_ended = terminated | truncated

    for index, length in enumerate(lengths):
        env = gymnasium.wrappers.TimeLimit(env_class(), length)
        seeds = [index] + [None] * (40 // (length + 1) - 1)
        assert actions[index] == [x for seed in seeds for x in play_episode(policy, env, seed)]


@pytest.mark.slow
def test_run_of_an_instance_with_a_lambda_wrapper_needs_neither_again():
    settings = {"run_dir": "run", "num_envs": 2, "hidden_size": 16, "eval_episodes": 0}
    wrappers = [lambda env: gymnasium.wrappers.ReshapeObservation(env, (1, 3))]
    jaxrl.train(**PPO, env=policy_envs.Signal(), wrappers=wrappers, **settings)
    policy = jaxrl.load_policy("run")
    assert policy.observation_space.shape == (1, 3)
    assert len(play_episode(policy, wrappers[0](policy_envs.Signal()), seed=0)) == 8


@pytest.mark.slow
def test_offline_run_without_an_environment_takes_the_observations_of_its_dataset():
    name = write_npz_episode(np.arange(12, dtype=np.float32).reshape(6, 2))
    jaxrl.train("offline_dqn", dataset=name, steps=1, run_dir="run", hidden_size=8, n_step=1)
    assert jaxrl.load_policy("run").predict([0.0, 1.0]) == 0


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings", [{"env": "gymnax:CartPole-v1"}, {"env": "gymnasium:CartPole-v1", "workers": 1}]
)
def test_spaces_of_jax_and_remote_environments_are_stored(settings):
    jaxrl.train(**PPO, **settings, run_dir="run", num_envs=2, hidden_size=16, eval_episodes=0)
    with mock.patch("jaxrl.envs.factory.EnvFactory.make_subset", side_effect=AssertionError):
        policy = jaxrl.load_policy("run")
    assert play_episode(policy, gymnasium.make("CartPole-v1"), seed=0)


def test_environment_is_neither_imported_nor_trusted():
    shutil.copytree(get_run("vector"), "run")
    record = read_json("run/config.json")
    record["config"]["env"] = "received:Env"
    Path("run/config.json").write_text(json.dumps(record))
    Path("received.py").write_text("open('imported', 'w')")
    policy = jaxrl.load_policy("run")
    assert policy.observation_space == policy_envs.Signal.observation_space
    assert policy.predict([100, 100, 100]) in policy_envs.Signal.action_space
    assert not Path("imported").exists()


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("vector", [np.zeros(4)], r"shape \[4\], but this policy takes \[3\], or \[N, 3\]"),
        ("vector", [np.zeros((2, 2, 3))], r"shape \[2, 2, 3\]"),
        ("vector", [np.zeros((0, 3))], "is empty"),
        ("vector", [(np.zeros(3), {})], r"reset returns \(observation, info\)"),
        ("vector", [None], "must be an array of numbers, not None"),
        ("vector", [np.zeros(3), {"action_mask": [0, 1, 1, 1]}], "without an action mask"),
        ("vector", [np.zeros(3), True], "info must be a dict"),
        ("masked", [np.zeros(3)], r"predict\(observation, info\)"),
        ("masked", [np.zeros(3), {}], r"predict\(observation, info\)"),
        ("masked", [np.zeros(3), {"action_mask": [1, 1]}], "has 2 entries"),
        ("masked", [np.zeros(3), {"action_mask": [0, 0, 0, 0]}], "allows no action"),
        ("masked", [np.zeros((2, 3)), {"action_mask": np.ones((3, 4))}], "3 action masks for 2"),
    ],
)
def test_invalid_argument_raises_user_error(name, arguments, message):
    with pytest.raises(UserError, match=message):
        jaxrl.load_policy(get_run(name)).predict(*arguments)


def test_non_finite_observation_is_refused():
    with pytest.raises(NonFiniteError, match="observation"):
        jaxrl.load_policy(get_run("vector")).predict([0, np.nan, 0])


@pytest.mark.slow
def test_batch_size_of_a_policy_with_memory_changes_only_after_a_reset():
    policy = jaxrl.load_policy(get_run("recurrent"))
    policy.predict(np.zeros((2, 3)))
    with pytest.raises(UserError, match="changed from 2 to 1"):
        policy.predict(np.zeros(3))
    with pytest.raises(UserError, match="a batch of 2"):
        policy.reset(2)
    policy.reset()
    assert policy.predict(np.zeros(3)) in policy.action_space


@pytest.mark.parametrize(
    ("env", "message"),
    [
        ("ByteSignal", "encoded as uint8, but the policy was trained on float32"),
        ("ScaledSignal", r"has Box\(-1.0, 1.0.*trained on Box\(-1000.0, 1000.0"),
    ],
)
def test_evaluate_refuses_an_env_with_other_dtypes_or_ranges(env, message):
    with pytest.raises(UserError, match=message):
        jaxrl.evaluate_run(get_run("vector"), 1, env=f"policy_envs:{env}")


def test_evaluate_returns_the_means_of_final_info():
    policy_envs.actions.clear()
    result = jaxrl.evaluate_run(get_run("vector"), 8, env="policy_envs:UnboundedSignal", epsilon=1)
    success_rate = np.mean(np.equal(policy_envs.actions[-8:], 10))
    assert 0 < success_rate < 1
    assert result["final_info"] == {"is_success": success_rate, "step": 8}


def test_summary_keeps_the_last_evaluation_and_a_new_epsilon_archives_the_earlier_ones():
    def resume_run(**settings):
        settings = RUNS["vector"] | {"env": "policy_envs:Signal", "eval_episodes": 1} | settings
        return jaxrl.train(**settings, run_dir="run", num_envs=2, hidden_size=16, quiet=True)

    def read_steps(path):
        return [int(line.split(",")[0]) for line in Path(path).read_text().split()[1:]]

    shutil.copytree(get_run("vector"), "run")
    evaluation = resume_run(eval_epsilon=0.5)["last_evaluation"]
    final_info = {"is_success": policy_envs.actions[-1] == 10, "step": 8}
    assert evaluation == {"step": 16, "mean_return": 8, "final_info": final_info}
    assert resume_run()["last_evaluation"] == read_json("run/summary.json")["last_evaluation"]
    assert resume_run()["last_evaluation"] == evaluation

    resume_run(steps=18)
    assert read_json("run/config.json")["config"]["eval_epsilon"] == 0.5
    resume_run(steps=20, eval_epsilon=1)
    assert read_json("run/config.json")["config"]["eval_epsilon"] == 1
    assert read_steps("run/evaluations.csv") == [20]
    assert read_steps("run/evaluations-until-18-epsilon-0.5.csv") == [16, 18]


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["replay", "recurrent", "sac", "compiled", "offline", "exploration", "alphazero"]
)
def test_run_of_format_1_predicts_as_it_acts(name):
    shutil.unpack_archive(FIXTURES / "format_1.tar.xz")
    config, agent, weights = jaxrl.load_run(name)
    policy = jaxrl.load_policy(name)
    kwargs = getattr(config, "env_kwargs", None)
    with jaxrl.make_env(config.env, 3, kwargs=kwargs, behavior_version=1) as env:
        actor = jaxrl.init_actor(agent, env, jax.random.key(0))
        timestep = env.reset()
        for _ in range(4):
            timestep = timestep._replace(state=None)  # so that AlphaZero does not search
            actor, action, _ = jaxrl.act(agent, weights, actor, timestep, 0.0, training=False)
            expected = env.action_codec.decode(np.asarray(action))
            np.testing.assert_allclose(policy.predict(timestep.observation), expected, atol=1e-5)
            timestep = env.step(action)


@pytest.mark.slow
def test_range_is_compared_with_the_environment_of_a_format_1_run():
    shutil.unpack_archive(FIXTURES / "format_1.tar.xz")
    assert jaxrl.evaluate_run("sac", 1, env="gymnasium:Pendulum-v1")["returns"]
    assert jaxrl.evaluate_run("replay", 1, env="gymnasium:CartPole-v1")["returns"]
    assert jaxrl.evaluate_run("replay", 1, env="gymnax:CartPole-v1")["returns"]
    with pytest.raises(UserError, match=r"has Box\(0.0, 255.0"):
        jaxrl.evaluate_run("replay", 1, env="policy_envs:ScaledCartPole")
