"""Arguments of the Python API as people who know other libraries pass them."""

from pathlib import Path

import flax.linen as nn
import gymnasium
import jax
import optax
import pytest
from helpers import SCALAR_SPEC, train

import jaxrl
from jaxrl.envs.instances import EnvTemplate


def test_buffer_with_too_few_streams_is_refused(monkeypatch):
    monkeypatch.setattr(jaxrl.DQNRecipe, "build_buffer", lambda *arguments: jaxrl.Replay(100))
    with pytest.raises(jaxrl.UserError, match="num_streams=1, and the environments write 4"):
        train()
    assert not Path("run/config.json").exists()


def test_module_in_place_of_an_agent_function_is_refused():
    with pytest.raises(jaxrl.UserError, match=r"not a Dense.*replace\(network="):
        train(agent=nn.Dense(2))


def test_environment_in_place_of_the_algorithm_is_refused():
    with pytest.raises(jaxrl.UserError, match="must be a name or a Recipe"):
        jaxrl.train(gymnasium.make("CartPole-v1"), "dqn")


def test_event_with_a_leading_underscore_is_refused():
    with pytest.raises(jaxrl.UserError, match="Did you mean on_step"):
        type("Logger", (jaxrl.Callback,), {"_on_step": lambda self: True})


def test_missing_run_is_not_reported_as_corrupt():
    with pytest.raises(jaxrl.UserError, match="not a run directory"):
        jaxrl.load_policy("absent")


def test_single_callback_needs_no_list():
    class Stop(jaxrl.Callback):
        def on_step(self, run, log):
            run.request_stop()

    assert train(callbacks=Stop(), eval_episodes=0)["steps"] == 4


def test_optimizer_may_accumulate_gradients():
    agent = jaxrl.DQN(nn.Dense(2), optimizer=optax.MultiSteps(optax.sgd(0.1), 2))
    state = jax.eval_shape(lambda key: agent.init(key, SCALAR_SPEC), jax.random.key(0))
    assert isinstance(state.optimizer, optax.MultiStepsState)


def test_wrapped_result_of_make_vec_can_be_copied():
    env = gymnasium.make_vec("CartPole-v1", 2, vectorization_mode="sync")
    template = EnvTemplate(gymnasium.wrappers.vector.RecordEpisodeStatistics(env))
    assert template.is_copyable
    assert template.make_copy(seed=0).unwrapped.envs[0] is not env.envs[0]
