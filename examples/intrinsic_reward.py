"""PPO with a count-based intrinsic reward, on MountainCar.

python examples/intrinsic_reward.py

The bonus is added inside the update, so the logged returns are the environment's own. The counts
are part of the agent's state, so checkpoints keep them.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

import jaxrl

BIN_COUNT = 20
LOW = (-1.2, -0.07)  # of the car's position and velocity
HIGH = (0.6, 0.07)


class CountingState(NamedTuple):
    """PPO's own state, and the visits [BIN_COUNT, BIN_COUNT] to each cell of a grid."""

    ppo: Any
    counts: jax.Array

    @property
    def policy(self) -> Any:
        return self.ppo.policy


class CountingPPO(jaxrl.ActorCritic, kw_only=True):
    """Adds `bonus_weight / sqrt(count)` to each reward, for the observation that came with it."""

    bonus_weight: float

    def init(self, key: jax.Array, spec: jaxrl.EnvSpec) -> Any:
        return CountingState(super().init(key, spec), jnp.zeros((BIN_COUNT, BIN_COUNT)))

    def replace_policy(self, state: Any, policy: Any) -> Any:
        return state._replace(ppo=super().replace_policy(state.ppo, policy))

    def update(self, state: Any, key: jax.Array, batch: jaxrl.Trajectory) -> Any:
        fraction = (batch.observation - jnp.array(LOW)) / (jnp.array(HIGH) - jnp.array(LOW))
        bins = jnp.int32(fraction * BIN_COUNT).clip(0, BIN_COUNT - 1)  # [T + 1, N, 2]
        counts = state.counts.at[bins[..., 0], bins[..., 1]].add(1)
        bonus = self.bonus_weight / jnp.sqrt(counts[bins[..., 0], bins[..., 1]])
        ppo, info = super().update(state.ppo, key, batch._replace(reward=batch.reward + bonus))
        metrics = info.metrics | {"intrinsic_reward": bonus.mean()}
        return CountingState(ppo, counts), info._replace(metrics=metrics)


def build_counting_agent(
    config: jaxrl.PPOConfig, spec: jaxrl.EnvSpec, bonus_weight: float = 10.0
) -> CountingPPO:
    """Return the agent that `config` describes, with the bonus."""
    return CountingPPO(**vars(jaxrl.build_agent(config, spec)), bonus_weight=bonus_weight)


if __name__ == "__main__":
    summary = jaxrl.train("ppo", "MountainCar-v0", agent=build_counting_agent, steps=300_000)
    print(summary["last_evaluation"])
