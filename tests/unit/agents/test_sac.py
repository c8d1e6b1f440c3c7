import jax
import numpy as np
import pytest
from agent_fixtures import (
    CONTINUOUS_SPEC,
    KEY,
    LinearCritics,
    make_constant_network,
    run_continuous_updates,
)

import jaxrl
from jaxrl import SAC, Transition
from jaxrl.agents.forward import TrainingNetwork


def test_the_target_includes_the_entropy_bonus():
    log_std = -6  # so small that the tanh's Jacobian is negligible
    actor = make_constant_network(0, log_std)
    agent = SAC(actor, LinearCritics(), temperature=0.5, learn_temperature=False)
    entropy = 0.5 * np.log(2 * np.pi * np.e) + log_std
    target = 2 + 0.9 * (10 + 0.5 * entropy)
    priority = run_continuous_updates(agent).infos.priority
    assert priority.mean() == pytest.approx(target - 0.5, abs=0.15)


@pytest.mark.parametrize(("log_std", "direction"), [(-6, 1), (0, -1)])
def test_the_temperature_rises_only_while_entropy_is_below_its_target(log_std, direction):
    agent = SAC(make_constant_network(0, log_std), LinearCritics())
    temperature = run_continuous_updates(agent, 3).infos.metrics["temperature"]
    assert np.sign(np.diff(temperature)).tolist() == [direction] * 2


def test_policy_delay_applies_to_the_actor_and_the_temperature():
    agent = SAC(make_constant_network(0, 0), LinearCritics(slope=1.0), policy_delay=3)
    initial_state, states, infos = run_continuous_updates(agent, 4)
    assert initial_state.policy.params["log_temperature"] == 0
    params = states.policy.params
    for values in (params["actor"]["params"]["bias"][:, 0], params["log_temperature"]):
        assert (np.diff(values, prepend=0) != 0).tolist() == [True, False, False, True]
    assert (infos.metrics["entropy"] > 0.4).all()  # that of a squashed unit Gaussian is 0.68


@pytest.mark.parametrize(("critic_reduction", "value"), [("min", 0), ("mean", 0.5)])
def test_the_actor_maximizes_the_chosen_reduction_of_the_critics(critic_reduction, value):
    agent = SAC(make_constant_network(0, 0), LinearCritics(), critic_reduction=critic_reduction)
    agent = agent.replace(temperature=0.0, learn_temperature=False, learning_rate=0.0)
    assert run_continuous_updates(agent).infos.metrics["actor_loss"] == -value


def test_droq_has_dropout_in_the_targets_and_twenty_updates_for_each_step():
    config = jaxrl.make_config("sac", "Pendulum-v1", "droq", hidden_size=8, critic_dropout=0.5)
    agent = jaxrl.build_agent(config, CONTINUOUS_SPEC)
    assert agent.steps_per_update * agent.policy_delay == 1
    assert agent.policy_delay == 20
    assert agent.target_tau == pytest.approx(1 - (1 - 0.005) ** 20, rel=0.01)

    def compute_q_values():
        state = agent.init(KEY, CONTINUOUS_SPEC)
        critics = TrainingNetwork(agent.critics, state.policy.params["critics"], KEY)
        inputs = np.ones((16, 1), np.float32)
        batch = Transition(inputs, inputs, None, None, inputs, None)
        return agent.compute_q_values(critics, state, KEY, batch, inputs)

    for values in jax.jit(compute_q_values)():
        assert (values.std(axis=1) > 0.01).all()  # although all inputs are equal
