"""Epsilon-greedy action selection, which DQN and PQN share."""

import jax

from jaxrl.agents.base import GradientAgent, static_field
from jaxrl.ops import exploration
from jaxrl.ops.exploration import ActionRepeatState
from jaxrl.ops.schedules import Schedule, evaluate_schedule
from jaxrl.types import Metrics, Scalar, TimeStep


class EpsilonGreedyAgent(GradientAgent, kw_only=True):
    """The base class of agents that act on Q-values.

    Attributes:
        epsilon: The fraction of training steps that take a random action.
        max_action_repeat: In training, a random action is repeated for up to this many steps.
    """

    epsilon: Schedule = 0.01
    max_action_repeat: int = static_field(1)

    def init_memory(self, num_envs: int, training: bool = True) -> ActionRepeatState | None:
        """Return the action-repeat state of `num_envs` environments. Evaluation has none."""
        return exploration.init_action_repeat(num_envs) if training else None

    def get_exploration(self, steps: Scalar) -> jax.Array:
        """Return epsilon after `steps` agent steps."""
        return evaluate_schedule(self.epsilon, steps)

    def get_schedule_values(self, steps: Scalar) -> Metrics:
        """Return `epsilon` after `steps` agent steps, for logging."""
        return {"epsilon": self.get_exploration(steps)}

    def select_action(
        self,
        key: jax.Array,
        q: jax.Array,
        timestep: TimeStep,
        memory: ActionRepeatState | None,
        epsilon: Scalar,
        training: bool,
    ) -> tuple[jax.Array, ActionRepeatState | None, Metrics]:
        """Return the results of `act`, given Q-values [N, A]."""
        if training:
            action, memory = exploration.epsilon_greedy(
                key, q, timestep, memory, epsilon, self.max_action_repeat
            )
        else:
            action, _ = exploration.epsilon_greedy(key, q, timestep, None, epsilon, 1)
        return action, memory, {"max_q": exploration.get_best_value(q, timestep.observation)}
