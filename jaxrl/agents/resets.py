"""Periodic resets of a network's weights, which restore its ability to learn."""

import jax
import jax.numpy as jnp
from flax import struct

from jaxrl.agents.base import static_field
from jaxrl.agents.variables import interpolate_variables
from jaxrl.errors import UserError
from jaxrl.types import Array, Scalar, Tree


class ShrinkAndPerturb(struct.PyTreeNode):
    """Moves the encoder towards new initial weights, and replaces all other layers by them.

    This is the reset of D'Oro et al. 2023, which applies Ash and Adams's (2020) method.

    Attributes:
        period: Agent steps between resets, counted from the first update.
        shrink_factor: The encoder becomes `shrink_factor * old + (1 - shrink_factor) * new`.
        encoder_names: The names of the encoder's modules, at any depth of the network. With no
            names, the whole network is replaced.
    """

    period: Scalar = 20_000.0
    shrink_factor: Scalar = 0.5
    encoder_names: tuple[str, ...] = static_field(("torso", "transition_model"))

    def is_due(self, updates: Array, steps_per_update: Scalar) -> jax.Array:
        """Return whether the latest of `updates` updates has completed a period."""

        def count_periods(updates: Array) -> jax.Array:
            return jnp.float32(updates) * steps_per_update // self.period

        return count_periods(updates) > count_periods(jnp.maximum(updates - 1, 0))

    def reset_variables(self, variables: Tree, initial_variables: Tree) -> Tree:
        """Reset one network. Its constants, and variables that are not floats, do not change.

        Args:
            variables: The network's variables.
            initial_variables: Newly initialised variables of the same network.

        Returns:
            The variables after the reset.

        Raises:
            UserError: If the network has no module with any of `encoder_names`.
        """
        is_encoder = jax.tree.map_with_path(lambda path, _: self._is_encoder(path), variables)
        if self.encoder_names and not any(jax.tree.leaves(is_encoder)):
            raise UserError(
                f"A reset (--reset-period) shrinks the modules named {self.encoder_names}, and the "
                "network has none. Name its encoder `torso`, or set "
                "ShrinkAndPerturb(encoder_names=...) to its name, or to () to replace every layer."
            )
        return jax.tree.map(
            lambda is_encoder, shrunk, replaced: shrunk if is_encoder else replaced,
            is_encoder,
            interpolate_variables(initial_variables, variables, self.shrink_factor),
            interpolate_variables(initial_variables, variables, 0.0),
        )

    def _is_encoder(self, path: jax.tree_util.KeyPath) -> bool:
        return any(jax.tree_util.DictKey(name) in path for name in self.encoder_names)
