"""The learners of several trials as one, whose programs run under `vmap`."""

from collections.abc import Sequence
from functools import partial

import jax
import jax.numpy as jnp

from jaxrl.ops.trees import index_tree, stack_trees
from jaxrl.runner.learn import LearnerState
from jaxrl.runner.learner import Learner, compile_programs
from jaxrl.types import Tree


class StackedLearner(Learner):
    """Holds the states of R learners, stacked along a new first axis.

    Between `publish_states` and `collect_states`, each learner is usable by its run's callbacks.
    Its state is copied out only if one asks for it, because a buffer can take gigabytes.
    """

    def __init__(self, learners: Sequence[Learner]) -> None:
        """The learners must have equal structures, with their buffers on their own devices."""
        self.placement = learners[0].placement
        self.buffer_placement = self.placement
        self.unlogged_updates = 0
        self._programs = compile_programs(is_vectorized=True)
        self._learners = learners
        self._components: list[tuple[Tree, Tree]] = []
        self._loaded_states: dict[int, LearnerState] = {}
        self.state = stack_on_device([learner.state for learner in learners])
        self.publish_states()
        self.collect_states()

    def publish_states(self) -> None:
        """Give each learner its current metrics, and access to the rest of its state."""
        metrics = jax.device_get(self.state.metrics)
        for index, learner in enumerate(self._learners):
            learner.defer_state(partial(self._load_state, index), index_tree(metrics, index))

    def collect_states(self) -> None:
        """Take over whatever callbacks have changed, such as cleared metrics or a reset network."""
        state = self.state._replace(metrics={})
        for index, loaded_state in self._loaded_states.items():
            new_state = self._learners[index].state._replace(metrics={})
            state = jax.tree.map(partial(_write_if_changed, index), state, loaded_state, new_state)
        self._loaded_states.clear()
        metrics = stack_trees(learner.metric_sums for learner in self._learners)
        self.state = state._replace(metrics=jax.device_put(metrics, self.placement))

        components = [(learner.agent, learner.buffer) for learner in self._learners]
        if _list_identities(components) != _list_identities(self._components):
            self._components = components
            self.agent, self.buffer = jax.device_put(stack_trees(components), self.placement)

    def _load_state(self, index: int) -> LearnerState:
        self._loaded_states[index] = index_on_device(self.state._replace(metrics={}), index)
        return self._loaded_states[index]


@jax.jit
def stack_on_device(trees: Sequence[Tree]) -> Tree:
    """Stack pytrees along a new first axis, on the devices that hold them."""
    return jax.tree.map(lambda *leaves: jnp.stack(leaves), *trees)


index_on_device = jax.jit(index_tree)


def _write_if_changed(index: int, stacked: jax.Array, old: jax.Array, new: jax.Array) -> jax.Array:
    return stacked if new is old else stacked.at[index].set(new)


def _list_identities(components: Sequence[tuple[Tree, Tree]]) -> list[int]:
    return [id(component) for pair in components for component in pair]
