"""The recipes of the DQN family."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from jaxrl.agents.dqn import DQN
from jaxrl.agents.resets import ShrinkAndPerturb
from jaxrl.algorithms import builders
from jaxrl.algorithms.configure import reject_ineffective_settings
from jaxrl.algorithms.dqn.config import DQNConfig, QLearningConfig
from jaxrl.algorithms.dqn.presets import PRESETS
from jaxrl.algorithms.online import ReplayRecipe
from jaxrl.buffers.replay import Replay
from jaxrl.config.fields import MAX_NUMBER, get_values
from jaxrl.errors import UserError
from jaxrl.networks.q_network import ImplicitQuantileNetwork, QNetwork
from jaxrl.networks.spr import SPRNetwork
from jaxrl.ops import heads, losses
from jaxrl.ops.augmentation import Augmentation, RandomIntensity, RandomShift
from jaxrl.ops.reward_scaling import MAX_REWARD
from jaxrl.ops.schedules import Complement, Exponential, Periodic
from jaxrl.types import EnvSpec


class DQNRecipe(ReplayRecipe[DQNConfig]):
    """DQN (Mnih et al. 2015). Each of Rainbow's and BBF's extensions is a setting."""

    presets = PRESETS["dqn"]

    def resolve_config(self, config: DQNConfig, overrides: Mapping[str, Any]) -> DQNConfig:
        if config.noisy and overrides.get("noisy") is False and not config.final_epsilon:
            # The preset explored by noise alone. This is the schedule of Rainbow's own ablation.
            config = replace(config, epsilon=1.0, final_epsilon=0.01)
        config = super().resolve_config(config, overrides)
        _reject_settings_of_disabled_parts(config, overrides)
        return config

    def build_agent(self, config: DQNConfig, spec: EnvSpec) -> DQN:
        agent = build_dqn(config, spec).replace(
            steps_per_update=config.steps_per_update,
            augmentations=build_augmentations(config),
            **builders.get_epsilon_kwargs(config),
        )
        if config.spr_weight:
            assert isinstance(agent.network, QNetwork)
            network = SPRNetwork(agent.network)
            agent = agent.replace(network=network, spr=losses.SPR(config.spr_weight))
        if config.reset_period:
            resets = ShrinkAndPerturb(float(config.reset_period), config.reset_shrink_factor)
            agent = agent.replace(resets=resets)
        return agent

    def build_buffer(self, config: DQNConfig, spec: EnvSpec) -> Replay:
        replay = super().build_buffer(config, spec)
        assert isinstance(replay, Replay)
        if config.spr_weight:
            replay = replay.replace(future_steps=config.spr_steps)
        return anneal_returns(replay, config) if config.anneal_steps else replay

    def check_initial_policy(self, config: DQNConfig, source_settings: Mapping[str, Any]) -> None:
        check_same_atoms(config, source_settings)


class RainbowRecipe(DQNRecipe):
    """Rainbow (Hessel et al. 2018)."""

    presets = PRESETS["rainbow"]


class ApexDQNRecipe(DQNRecipe):
    """Ape-X DQN (Horgan et al. 2018)."""

    presets = PRESETS["apex_dqn"]


def build_dqn(config: QLearningConfig, spec: EnvSpec) -> DQN:
    """Return the agent with its network, head, loss and optimiser, but default exploration."""
    head = build_head(config, spec)
    network_class = partial(QNetwork, outputs_per_action=head.size)
    if isinstance(head, heads.ImplicitQuantileHead):
        network_class = partial(ImplicitQuantileNetwork, quantiles=head.quantiles)
    network = network_class(
        **builders.get_q_network_kwargs(config, spec),
        dueling=config.dueling,
        noise_scale=config.noise_scale if config.noisy else 0.0,
    )
    return DQN(
        network,
        head,
        loss=build_loss(config),
        max_reward=get_max_reward(config, spec, head),
        normalize_observations=config.normalize_observations,
        **builders.get_optimizer_kwargs(config),
        **builders.get_target_kwargs(config),
    )


def build_head(config: QLearningConfig, spec: EnvSpec) -> heads.Head:
    """Return the head, which gives the network's outputs their meaning."""
    if config.quantiles == "fixed":
        return heads.QuantileHead(config.num_quantiles or 32)
    if config.quantiles == "implicit":
        return heads.ImplicitQuantileHead(config.num_quantiles or 8)
    if not config.categorical:
        return heads.ScalarHead(config.huber_delta)
    if config.value_limit is None and not spec.clipped_rewards:
        return heads.CategoricalHead(config.num_atoms, 1e6, "log")
    return heads.CategoricalHead(config.num_atoms, config.value_limit or 10.0)


def get_max_reward(config: QLearningConfig, spec: EnvSpec, head: heads.Head) -> float | None:
    """Return the reward magnitude above which the agent rescales rewards, or None for never."""
    if spec.clipped_rewards:
        return None
    if not isinstance(head, heads.CategoricalHead):
        return MAX_REWARD
    if config.value_limit is not None:
        return None
    # A return is at most the largest reward times the horizon, and must be within the atoms.
    inverse_horizon = min(max(1 - config.gamma, 1e-4), 1e-2)
    return head.limit * inverse_horizon


def build_loss(config: QLearningConfig) -> losses.Loss:
    """Return the loss, which chooses the next action and regresses on its value."""
    if config.munchausen:
        return losses.Munchausen(online_bonus=config.munchausen_online)
    return losses.double_q_learning if config.double else losses.q_learning


def build_augmentations(config: DQNConfig) -> tuple[Augmentation, ...]:
    """Return the transformations of replayed images, in the order that they apply."""
    augmentations: list[Augmentation] = []
    if config.max_shift:
        augmentations.append(RandomShift(config.max_shift))
    if config.intensity_scale:
        augmentations.append(RandomIntensity(config.intensity_scale))
    return tuple(augmentations)


def anneal_returns(replay: Replay, config: DQNConfig) -> Replay:
    """Return `replay` with schedules of n and gamma that restart at each of the agent's resets."""
    replay = replay.replace(n_step=max(config.n_step, config.initial_n_step or 1))
    # Replay counts the run's agent steps, and the agent counts from its first update.
    first_update_step = max(config.warmup_steps, replay.min_steps) + config.steps_per_update
    period = float(config.reset_period or MAX_NUMBER)

    def build_schedule(start: float, end: float) -> Periodic:
        schedule = Exponential(float(start), float(end), float(config.anneal_steps))
        return Periodic(schedule, period, delay=first_update_step)

    if config.initial_n_step is not None:
        n_step = build_schedule(config.initial_n_step, config.n_step)
        replay = replay.replace(n_step_schedule=n_step)
    if config.initial_gamma is not None:
        gamma = Complement(build_schedule(1 - config.initial_gamma, 1 - config.gamma))
        replay = replay.replace(gamma_schedule=gamma)
    return replay


def check_same_atoms(config: QLearningConfig, source_settings: Mapping[str, Any]) -> None:
    """Raise `UserError` if both runs use C51, on different supports."""
    supports = {
        (settings.get("value_limit"), settings.get("clip_rewards"))
        for settings in (source_settings, get_values(config))
        if settings.get("categorical") and settings.get("quantiles") == "none"
    }
    if len(supports) > 1:
        raise UserError(
            f"{config.init_from} has a different C51 support. Repeat its --value-limit "
            f"({source_settings.get('value_limit')}) and --clip-rewards "
            f"({source_settings.get('clip_rewards')})."
        )


def _reject_settings_of_disabled_parts(config: DQNConfig, overrides: Mapping[str, Any]) -> None:
    if not config.spr_weight:
        reject_ineffective_settings(overrides, ["spr_steps"], "a positive --spr-weight")
    if not config.reset_period:
        reject_ineffective_settings(overrides, ["reset_shrink_factor"], "a positive --reset-period")
    if not config.anneal_steps:
        initial_values = ["initial_n_step", "initial_gamma"]
        reject_ineffective_settings(overrides, initial_values, "a positive --anneal-steps")
    elif config.initial_n_step is None and config.initial_gamma is None:
        requirement = "--initial-n-step or --initial-gamma"
        reject_ineffective_settings(overrides, ["anneal_steps"], requirement)
