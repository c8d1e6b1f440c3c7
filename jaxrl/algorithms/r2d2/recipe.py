"""The recipe of R2D2."""

from jaxrl.agents.r2d2 import R2D2
from jaxrl.algorithms.builders import (
    get_epsilon_kwargs,
    get_optimizer_kwargs,
    get_q_network_kwargs,
    get_sampling_kwargs,
    get_target_kwargs,
)
from jaxrl.algorithms.online import ReplayRecipe
from jaxrl.algorithms.r2d2.config import R2D2Config
from jaxrl.algorithms.r2d2.presets import PRESETS
from jaxrl.buffers.sequence_replay import SequenceReplay
from jaxrl.networks.recurrent_q_network import RecurrentQNetwork
from jaxrl.ops.reward_scaling import MAX_REWARD
from jaxrl.types import EnvSpec


class R2D2Recipe(ReplayRecipe[R2D2Config]):
    """R2D2 (Kapturowski et al. 2019)."""

    presets = PRESETS["r2d2"]

    def build_agent(self, config: R2D2Config, spec: EnvSpec) -> R2D2:
        network = RecurrentQNetwork(
            **get_q_network_kwargs(config, spec),
            dueling=config.dueling,
            lstm_size=config.lstm_size,
            embedding_size=config.embedding_size,
            skip_connection=config.skip_connection,
        )
        return R2D2(
            network,
            burn_in=config.burn_in,
            n_step=config.n_step,
            value_rescaling=config.value_rescaling,
            max_priority_weight=config.max_priority_weight,
            max_reward=MAX_REWARD if config.scale_rewards and not spec.clipped_rewards else None,
            normalize_observations=config.normalize_observations,
            steps_per_update=config.steps_per_update,
            **get_epsilon_kwargs(config),
            **get_optimizer_kwargs(config),
            **get_target_kwargs(config),
        )

    def build_buffer(self, config: R2D2Config, spec: EnvSpec) -> SequenceReplay:
        return SequenceReplay(
            capacity=config.replay_capacity,
            num_streams=config.num_envs * spec.num_agents,
            length=config.sequence_length + 1,  # the last transition needs its next timestep
            burn_in=config.burn_in,
            period=config.get_sequence_period(),
            **get_sampling_kwargs(config, spec),
        )
