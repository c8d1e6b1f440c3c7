"""The rollout buffer of on-policy agents."""

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from jaxrl.buffers import ring
from jaxrl.buffers.ring import Ring
from jaxrl.ops.trees import index_tree
from jaxrl.types import Array, EnvSpec, Experience, Metrics, Scalar, Trajectory, Tree


class Rollout(struct.PyTreeNode):
    """A buffer whose batch is the newest timesteps of every stream, in order.

    Attributes:
        rollout_length: Number of timesteps that each stream adds between updates.
        num_streams: Number of streams.
        frame_stack: The environment's number of stacked frames.
        window: Number of consecutive rollouts in a batch. Those not yet collected are zeros.
    """

    rollout_length: int = struct.field(pytree_node=False)
    num_streams: int = struct.field(pytree_node=False, default=1)
    frame_stack: int = struct.field(pytree_node=False, default=1)
    window: int = struct.field(pytree_node=False, default=1)

    @property
    def slots(self) -> int:
        """Number of slots in each stream, which includes the bootstrap step and older frames."""
        return self.window * self.rollout_length + self.frame_stack

    @property
    def capacity(self) -> int:
        """Number of slots in all streams together."""
        return self.num_streams * self.slots

    @property
    def min_steps(self) -> int:
        """0, because a rollout needs no warm-up."""
        return 0

    def init(self, spec: EnvSpec, extras: Tree = None) -> Ring:
        """Allocates an empty buffer.

        Args:
            spec: The environment's specification.
            extras: The shapes and dtypes of the agent's extras for one timestep of one stream.

        Returns:
            The buffer's state.
        """
        return ring.init(spec, self.frame_stack, self.num_streams, self.slots, extras)

    def add(self, state: Ring, stream_ids: Array, chunk: Experience) -> Ring:
        """Appends timesteps to some streams.

        Args:
            state: The buffer's state.
            stream_ids: Distinct stream indices, [S].
            chunk: Timesteps, [T, S, ...]. Each stream must begin with a `first` timestep.

        Returns:
            The new state.
        """
        return ring.append_chunk(state, stream_ids, chunk)

    def write_bootstrap_step(self, state: Ring, stream_ids: Array, step: Experience) -> Ring:
        """Writes the timestep that follows a rollout, without advancing the streams.

        The next `add` overwrites it, so the updated policy selects the action actually taken there.

        Args:
            state: The buffer's state.
            stream_ids: Distinct stream indices, [S].
            step: The timestep to bootstrap from, [1, S, ...].

        Returns:
            The new state.
        """
        return state._replace(experience=self.add(state, stream_ids, step).experience)

    def sample(
        self, state: Ring, key: jax.Array, gamma: Scalar, steps: Scalar = 0.0
    ) -> tuple[Trajectory, None]:
        """Reads the newest rollouts and the timestep that `write_bootstrap_step` wrote.

        Args:
            state: The buffer's state.
            key: Unused.
            gamma: Unused.
            steps: Unused.

        Returns:
            A trajectory [window * rollout_length + 1, num_streams, ...], and None for its ids.
        """
        age = jnp.arange(self.window * self.rollout_length, -1, -1)[:, None]
        slot = (state.head - age) % self.slots
        stream = jnp.broadcast_to(jnp.arange(self.num_streams), slot.shape)
        experience = state.experience
        trajectory = Trajectory(
            observation=ring.gather_observations(experience, self.frame_stack, stream, slot),
            reward=experience.reward[stream, slot],
            discount=experience.discount[stream, slot],
            first=experience.first[stream, slot],
            action=experience.action[stream, slot],
            extras=index_tree(experience.extras, (stream, slot)),
        )
        return trajectory, None

    def reprioritize(self, state: Ring, ids: None, priority: Array | None) -> Ring:
        """Returns `state` unchanged, because a rollout has no priorities."""
        return state

    def discard_slots(self, state: Ring, is_lost: np.ndarray) -> Ring:
        """Ends the episodes at slots [slots] whose content is lost, so that no loss uses them."""
        return ring.cut_episodes(state, ring.dilate_slots(is_lost, 0, after=self.frame_stack))

    def get_schedule_values(self, steps: Scalar) -> Metrics:
        """Returns no values, because a rollout has no schedules."""
        return {}
