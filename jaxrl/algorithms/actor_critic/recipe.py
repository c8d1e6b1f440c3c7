"""The recipes of A2C, PPO, IMPALA and GA3C."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cache, partial
from typing import Any

import flax.linen as nn

from jaxrl.agents.actor_critic import ActorCritic, clipped_surrogate, policy_gradient
from jaxrl.agents.impala import IMPALA
from jaxrl.algorithms import builders
from jaxrl.algorithms.actor_critic.config import (
    ActorCriticConfig,
    GA3CConfig,
    IMPALAConfig,
    PPOConfig,
)
from jaxrl.algorithms.actor_critic.presets import PRESETS
from jaxrl.algorithms.online import RolloutRecipe
from jaxrl.buffers.rollout import Rollout
from jaxrl.envs.batched import HostEnv
from jaxrl.envs.remote import RemoteEnv
from jaxrl.networks.actor_critic import ActorCriticNetwork
from jaxrl.networks.layers import RELU_GAIN
from jaxrl.ops import distributions
from jaxrl.runner.components import RunComponents
from jaxrl.runner.drivers.batched_inference import BatchedInferenceDriver
from jaxrl.types import EnvSpec

type DistributionFunction = Callable[..., distributions.Distribution]


class ActorCriticRecipe[C: ActorCriticConfig](RolloutRecipe[C]):
    """The base of the recipes whose loss has an entropy bonus."""

    def resolve_config(self, config: C, overrides: Mapping[str, Any]) -> C:
        if overrides.keys() & {"entropy_weight", "entropy_end_factor"}:
            # Combined with the other half of a preset's decay, either would be off by far.
            config = replace(
                config,
                entropy_weight=config.entropy_weight * config.entropy_end_factor,
                entropy_end_factor=1.0,
                entropy_steps=ActorCriticConfig.entropy_steps,
            )
        return super().resolve_config(config, overrides)


class PPORecipe(ActorCriticRecipe[PPOConfig]):
    """PPO (Schulman et al. 2017)."""

    presets = PRESETS["ppo"]

    def build_agent(self, config: PPOConfig, spec: EnvSpec) -> ActorCritic:
        return _build_ppo(config, spec)


class A2CRecipe(PPORecipe):
    """A2C (Mnih et al. 2016): one gradient step on each rollout, with no clipping."""

    presets = PRESETS["a2c"]


class IMPALARecipe(ActorCriticRecipe[IMPALAConfig]):
    """IMPALA (Espeholt et al. 2018), whose V-trace corrects for actors that lag behind."""

    presets = PRESETS["impala"]
    has_asynchronous_actors = True

    def build_agent(self, config: IMPALAConfig, spec: EnvSpec) -> IMPALA:
        return IMPALA(
            _build_network(config, spec),
            max_rho=config.max_rho,
            max_c=config.max_c,
            max_policy_rho=config.max_policy_rho,
            **_get_agent_kwargs(config, spec),
        )

    def build_buffer(self, config: IMPALAConfig, spec: EnvSpec) -> Rollout:
        return _build_asynchronous_buffer(config, spec)


class GA3CRecipe(ActorCriticRecipe[GA3CConfig]):
    """GA3C (Babaeizadeh et al. 2017): remote environments, and one network for all of them."""

    presets = PRESETS["ga3c"]

    def build_agent(self, config: GA3CConfig, spec: EnvSpec) -> ActorCritic:
        return _build_ppo(config, spec)

    def build_buffer(self, config: GA3CConfig, spec: EnvSpec) -> Rollout:
        return _build_asynchronous_buffer(config, spec)

    def uses_remote_envs(self, config: GA3CConfig) -> bool:
        return True

    def build_host_driver(
        self, config: GA3CConfig, components: RunComponents, env: HostEnv
    ) -> BatchedInferenceDriver:
        assert isinstance(env, RemoteEnv)
        return BatchedInferenceDriver(
            components.learner,
            env,
            components.key,
            config.decorrelation_steps,
            components.check_cancelled,
        )


def _build_ppo(config: PPOConfig, spec: EnvSpec) -> ActorCritic:
    return ActorCritic(
        _build_network(config, spec),
        objective=clipped_surrogate if config.clip else policy_gradient,
        clip=config.clip,
        minibatches=config.minibatches,
        **_get_agent_kwargs(config, spec),
    )


def _build_network(config: ActorCriticConfig, spec: EnvSpec) -> ActorCriticNetwork:
    is_convolutional = config.torso != "vector"
    hidden_layer_count = 1 if is_convolutional else 2
    return ActorCriticNetwork(
        builders.build_torso(config, spec, gain=RELU_GAIN),
        spec.num_actions,
        continuous=spec.continuous or spec.mixed,
        num_logits=sum(spec.action_parts) if spec.mixed else 0,
        hidden_sizes=(config.hidden_size,) * hidden_layer_count,
        shared=is_convolutional,
        activation=nn.relu if is_convolutional else nn.tanh,
        layer_norm=config.layer_norm,
        memory_size=2 * config.lstm_size if config.recurrent else 0,  # the cell and the output
        precision=builders.resolve_precision(config),
    )


def _get_agent_kwargs(config: ActorCriticConfig, spec: EnvSpec) -> dict[str, Any]:
    entropy_weight = builders.build_schedule(
        config.entropy_weight,
        config.entropy_end_factor,
        config.entropy_steps,
        config.entropy_schedule,
    )
    return {
        "distribution": _select_distribution(spec),
        "normalize_observations": config.normalize_observations,
        "normalize_advantages": config.normalize_advantages,
        "normalize_rewards": config.normalize_rewards,
        "epochs": config.epochs,
        "lambda_": config.gae_lambda,
        "value_weight": config.value_weight,
        "entropy_weight": entropy_weight,
        **builders.get_optimizer_kwargs(config),
    }


def _build_asynchronous_buffer(config: GA3CConfig | IMPALAConfig, spec: EnvSpec) -> Rollout:
    stream_count = config.rollouts_per_update or config.num_envs * spec.num_agents
    return Rollout(config.rollout_length, stream_count, spec.frame_stack)


def _select_distribution(spec: EnvSpec) -> DistributionFunction:
    if spec.continuous:
        return distributions.gaussian
    function = distributions.mixed if spec.mixed else distributions.categorical
    return _bind_parts(function, spec.action_parts)


@cache  # agents are equal, and share their compiled code, only if their functions are the same
def _bind_parts(function: DistributionFunction, parts: tuple[int, ...]) -> DistributionFunction:
    return partial(function, parts=parts)
