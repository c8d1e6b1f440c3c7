"""Each algorithm learns. The score is the final policy's, on episodes of another seed."""

from pathlib import Path

import jax
import pytest
from helpers import mark_slow, read_json, read_scalars

import jaxrl

EVALUATION_SEED = 1234


def train(algorithm, env, **settings):
    return jaxrl.train(algorithm, env, run_dir="run", quiet=True, eval_episodes=0, **settings)


def evaluate_final_policy(episodes=10):
    result = jaxrl.evaluate_run("run", episodes, checkpoint="latest", seed=EVALUATION_SEED)
    return result["mean_return"]


def read_final_mean_q():
    _, mean_q = read_scalars()["train/mean_q"][-1]
    return mean_q


@pytest.mark.parametrize(
    ("algorithm", "env", "target_return", "min_evaluation_return"),
    [
        *((algorithm, "CartPole-v1", 475, 250) for algorithm in ("ppo", "pqn")),
        *(
            mark_slow(algorithm, "CartPole-v1", 475, 250)
            for algorithm in ("rainbow", "dqn", "a2c", "impala", "ga3c", "apex_dqn")
        ),
        *(
            mark_slow(algorithm, "Pong", 18, 15)
            for algorithm in ("rainbow", "ppo", "pqn", "a2c", "impala")
        ),
        *(
            mark_slow(algorithm, "Pendulum-v1", -200, -300)
            for algorithm in ("sac", "td3", "ddpg", "apex_ddpg")
        ),
        mark_slow("sac", "HalfCheetah-v4", 4500, 4000),
        mark_slow("ppo", "gymnax:Breakout-MinAtar", 25, 15),
    ],
)
def test_default_preset_reaches_target_return(algorithm, env, target_return, min_evaluation_return):
    assert train(algorithm, env, stop_at_return=target_return)["mean_return"] >= target_return
    # Stopping at the target selects a favourable window of episodes, so evaluate independently.
    # The bound is lower because the policy fluctuates from one update to the next.
    assert evaluate_final_policy() >= min_evaluation_return


@pytest.mark.parametrize("algorithm", ["a2c", *map(mark_slow, ("impala", "ppo", "pqn"))])
def test_default_preset_passes_over_an_immediate_reward_for_a_larger_one(algorithm, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    loop = jaxrl.build_loop(algorithm, "deceptive_envs:Lock")

    def compute_final_return(key):
        _, log = loop.run(loop.init(key), 200_000)
        return log.episode_return[-1].mean(where=log.last[-1])

    returns = jax.jit(jax.vmap(compute_final_return))(jax.random.split(jax.random.key(0), 8))
    assert (returns > 5).sum() >= 7  # the rewards are 1 and 10


def test_rainbow_learns_returns_far_outside_the_atari_support():
    train("rainbow", "fake_envs:LargeRewardEnv", steps=5000)
    assert evaluate_final_policy() == 5000
    assert read_final_mean_q() > 1000


@pytest.mark.slow
def test_rainbow_learns_large_returns_from_images():
    train("rainbow", "fake_envs:ImageChoice", steps=8000, replay_capacity=8000)
    assert evaluate_final_policy() == 250
    assert read_final_mean_q() > 30


@pytest.mark.slow
def test_dqn_learns_from_masked_dict_observations_in_worker_processes():
    settings = {"double": True, "dueling": True, "prioritized": True, "workers": 2}
    train("dqn", "fake_envs:Masked", steps=3000, **settings)
    assert evaluate_final_policy() == 5


@pytest.mark.parametrize(
    "settings",
    [{"quantiles": "fixed"}, {"quantiles": "implicit", "munchausen": True}],
    ids=["qr", "m-iqn"],
)
def test_quantile_heads_and_the_munchausen_loss_learn(settings):
    train("dqn", "fake_envs:Masked", steps=2500, hidden_size=32, **settings)
    assert evaluate_final_policy() == 5


@pytest.mark.parametrize(
    ("algorithm", "recurrent", "min_return", "max_return"),
    [
        ("a2c", True, 0.95, 1),
        mark_slow("ppo", True, 0.95, 1),
        mark_slow("impala", True, 0.95, 1),
        mark_slow("ppo", False, -0.25, 0.25),
    ],
)
def test_only_a_recurrent_agent_solves_a_memory_task(algorithm, recurrent, min_return, max_return):
    train(algorithm, "gymnax:MemoryChain-bsuite", steps=100_000, recurrent=recurrent)
    assert min_return <= evaluate_final_policy(200) <= max_return


@pytest.mark.slow
@pytest.mark.parametrize(
    ("env", "preset"), [("fake_envs:Board", "grid"), ("fake_envs:CodedBoard", "vector")]
)
def test_ppo_learns_from_a_small_uint8_board(env, preset):
    train("ppo", env, steps=15_000)
    assert evaluate_final_policy() == 5
    assert read_json("run/config.json")["config"]["preset"] == preset


def test_ppo_learns_masked_multi_discrete_actions():
    train("ppo", "fake_envs:Pair", steps=8000)
    assert evaluate_final_policy() == 5


@pytest.mark.parametrize("algorithm", ["sac", "td3", mark_slow("ddpg"), mark_slow("ppo")])
def test_continuous_actions_are_learned(algorithm):
    if algorithm == "ppo":
        settings = {"steps": 25_000, "rollout_length": 32}
    else:
        settings = {"steps": 3000, "warmup_steps": 500, "hidden_size": 32, "batch_size": 64}
        settings["gamma"] = 0.5  # the step index is not observed, so a long horizon adds only noise
    train(algorithm, "fake_envs:Reach", **settings)
    assert evaluate_final_policy(200) > 4.3  # the zero action scores 2.5
