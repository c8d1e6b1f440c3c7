"""The recipes of SAC, TD3, DDPG and Ape-X DDPG."""

from typing import Any

from jaxrl.agents.sac import SAC
from jaxrl.agents.td3 import TD3
from jaxrl.algorithms import builders
from jaxrl.algorithms.continuous.config import ContinuousConfig, SACConfig, TD3Config
from jaxrl.algorithms.continuous.presets import PRESETS
from jaxrl.algorithms.online import ReplayRecipe
from jaxrl.errors import UserError
from jaxrl.networks.actor_critic import Actor, Critics
from jaxrl.types import EnvSpec


class SACRecipe(ReplayRecipe[SACConfig]):
    """Soft actor-critic (Haarnoja et al. 2018)."""

    presets = PRESETS["sac"]

    def build_agent(self, config: SACConfig, spec: EnvSpec) -> SAC:
        return SAC(**self.get_agent_kwargs(config, spec))

    def get_agent_kwargs(self, config: SACConfig, spec: EnvSpec) -> dict[str, Any]:
        """Return the arguments of `SAC`, for a recipe that builds a subclass of it."""
        kwargs = _get_agent_kwargs(config, spec, outputs_per_action=2)  # a mean and a log std
        return kwargs | {
            "critics": kwargs["critics"].clone(dropout_rate=config.critic_dropout),
            "temperature": config.temperature,
            "learn_temperature": config.learn_temperature,
            "target_entropy": config.target_entropy,
            "policy_delay": config.policy_delay,
            "critic_reduction": config.critic_reduction,
        }


class TD3Recipe(ReplayRecipe[TD3Config]):
    """TD3 (Fujimoto et al. 2018)."""

    presets = PRESETS["td3"]

    def build_agent(self, config: TD3Config, spec: EnvSpec) -> TD3:
        return TD3(
            exploration_noise=config.exploration_noise,
            policy_delay=config.policy_delay,
            target_noise=config.target_noise,
            target_noise_clip=config.target_noise_clip,
            **_get_agent_kwargs(config, spec, outputs_per_action=1),
        )


class DDPGRecipe(TD3Recipe):
    """DDPG (Lillicrap et al. 2016)."""

    presets = PRESETS["ddpg"]


class ApexDDPGRecipe(TD3Recipe):
    """Ape-X DDPG (Horgan et al. 2018)."""

    presets = PRESETS["apex_ddpg"]


def _get_agent_kwargs(
    config: ContinuousConfig, spec: EnvSpec, outputs_per_action: int
) -> dict[str, Any]:
    builders.reject_mixed_actions(config, spec)
    if not spec.continuous:
        raise UserError(
            f"{config.algorithm} needs the action space Box, and {config.env} has discrete "
            "actions. Use ppo or rainbow."
        )
    torso = builders.build_torso(config, spec)
    hidden_sizes = (config.hidden_size,) * 2
    precision = builders.resolve_precision(config)
    return {
        "actor": Actor(torso, outputs_per_action * spec.num_actions, hidden_sizes, precision),
        "critics": Critics(torso, config.num_critics, hidden_sizes, config.layer_norm, precision),
        "normalize_observations": config.normalize_observations,
        "steps_per_update": config.steps_per_update,
        **builders.get_optimizer_kwargs(config),
        **builders.get_target_kwargs(config),
    }
