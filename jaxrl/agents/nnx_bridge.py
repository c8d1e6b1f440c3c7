"""NNX modules as linen modules, whose variables an agent's state can hold."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax import nnx


def convert_to_linen(module: nnx.Module) -> nn.Module:
    """Return a linen module whose initial variables are those of `module`, which never changes."""
    graph, state = nnx.split(module)

    def build_copy() -> nnx.Module:
        # The arrays are copied, because an update donates the buffers of the agent's state.
        copied_state = jax.tree.map(jnp.copy, state)
        return nnx.merge(graph, jax.tree.map(_unify_param_type, copied_state, is_leaf=_is_variable))

    return nnx.bridge.ToLinen(build_copy, skip_rng=True)


def reseed_module(module: nnx.Module, bridge: nn.Module) -> nnx.Rngs:
    """Give each PRNG stream of `module` a new key from `bridge`, and return one more stream."""
    rngs = nnx.Rngs(bridge.make_rng() if bridge.has_rng("params") else 0)
    tags = sorted({key.tag for key in jax.tree.leaves(nnx.state(module, nnx.RngKey), _is_variable)})
    nnx.reseed(module, policy="match_shape", **{tag: rngs() for tag in tags})
    return rngs


def _unify_param_type(leaf: object) -> object:
    """Put subclasses of `Param`, such as `LoRAParam`, in the trainable collection too."""
    return nnx.Param(leaf.get_value()) if isinstance(leaf, nnx.Param) else leaf


def _is_variable(node: object) -> bool:
    return isinstance(node, nnx.Variable)
