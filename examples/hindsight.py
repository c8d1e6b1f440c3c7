"""Hindsight experience replay (Andrychowicz et al. 2017) on the paper's bit-flipping task."""

import gymnasium
import jax
import jax.numpy as jnp

import jaxrl

BIT_COUNT = 15
BITS = gymnasium.spaces.MultiBinary(BIT_COUNT)
SETTINGS: dict = {"steps": 40_000, "time_limit": BIT_COUNT, "gamma": 0.9, "hidden_size": 256}


class BitFlip(gymnasium.Env):
    """Each action flips one bit. The reward is 1 when all bits equal the goal's."""

    observation_space = gymnasium.spaces.Dict(bits=BITS, goal=BITS)
    action_space = gymnasium.spaces.Discrete(BIT_COUNT)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.bits, self.goal = self.np_random.integers(2, size=(2, BIT_COUNT), dtype=BITS.dtype)
        return {"bits": self.bits.copy(), "goal": self.goal}, {}

    def step(self, action):
        self.bits[action] ^= 1
        is_reached = bool((self.bits == self.goal).all())
        observation = {"bits": self.bits.copy(), "goal": self.goal}
        return observation, 1.0 if is_reached else 0.0, is_reached, False, {}


class HindsightReplay(jaxrl.Replay):
    """Replaces the goal of each sampled transition by a later state of its episode."""

    def sample(self, state, key, gamma, steps=0.0):
        sample_key, goal_key = jax.random.split(key)
        batch, ids = super().sample(state, sample_key, gamma, steps)
        assert batch.future is not None
        index = jax.random.randint(goal_key, (self.batch_size,), 1, batch.future.is_valid.sum(1))
        goal = batch.future.observation["bits"][jnp.arange(self.batch_size), index]
        is_reached = (batch.next_observation["bits"] == goal).all(axis=1)
        relabeled = batch._replace(
            observation=batch.observation | {"goal": goal},
            next_observation=batch.next_observation | {"goal": goal},
            reward=jnp.where(is_reached, 1.0, 0.0),
            discount=jnp.where(is_reached, 0.0, gamma),
        )
        return relabeled, ids


class HindsightDQN(jaxrl.DQNRecipe):
    def build_buffer(self, config, spec):
        return HindsightReplay(
            config.replay_capacity, config.num_envs, config.batch_size, future_steps=BIT_COUNT
        )


if __name__ == "__main__":
    jaxrl.train(HindsightDQN, "hindsight:BitFlip", run_dir="runs/hindsight", **SETTINGS)
