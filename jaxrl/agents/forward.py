"""Forward passes of any Flax linen or NNX module, in training or evaluation mode."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import flax.core
import flax.linen as nn
import jax
import jax.numpy as jnp

from jaxrl.agents.modes import ModeInterceptor, is_nnx_module
from jaxrl.agents.variables import Network, get_mutable_collections
from jaxrl.types import Tree

# `fold_in(key, i)` equals `split(key)[i]`, so this is far above any number of keys that is split.
_FIRST_KEY_INDEX = 2**31


def init_network(network: Network, key: jax.Array, *inputs: Any, **options: Any) -> Tree:
    """Initialise a network's variables.

    Args:
        network: A Flax linen or NNX module. An NNX instance keeps the weights that it has.
        key: The PRNG key of the initial weights.
        *inputs: A batch of example inputs.
        **options: Keyword arguments of the module, or of linen's `init`, such as `method`.

    Returns:
        The variables, by collection.
    """
    module = _convert_nnx_modules(network)
    if not isinstance(module, nn.Module):
        return module.init(key, *inputs, **options)
    # An NNX class behind `nnx.bridge.to_linen` draws from `default` for streams besides `params`.
    rngs = {"params": key, "default": jax.random.fold_in(key, _FIRST_KEY_INDEX)}
    # In training mode, because some modules create variables only there.
    with nn.intercept_methods(ModeInterceptor(training=True)):
        return module.init(rngs, *inputs, **_route_method(network, options))


def apply_network(network: Network, variables: Tree, *inputs: Any, **options: Any) -> Any:
    """Apply a network in evaluation mode: with its running statistics, and without dropout.

    Args:
        network: A Flax linen or NNX module.
        variables: From `init_network` or a gradient step.
        *inputs: A batch of inputs.
        **options: Keyword arguments of the module, or of linen's `apply`: `method` and `rngs`.

    Returns:
        The network's outputs.
    """
    return _apply_in_mode(network, ModeInterceptor(training=False), variables, inputs, options)


def depends_on_mode(network: Network, variables: Tree, *inputs: Any) -> bool:
    """Return whether a network has mode flags or mutable collections. It computes nothing."""
    interceptor = ModeInterceptor(training=False)
    jax.eval_shape(lambda: _apply_in_mode(network, interceptor, variables, inputs, {}))
    return interceptor.has_found_flag or bool(get_mutable_collections(variables))


class TrainingNetwork:
    """A network in training mode, bound to its variables for one evaluation of a loss.

    Each call has new dropout keys and updates the mutable collections. If the network has any,
    call it directly in the loss function, not inside a `scan` or `vmap`.

    Attributes:
        network: A Flax linen or NNX module.
        variables: Its variables after the calls so far.
    """

    def __init__(self, network: Network, variables: Tree, key: jax.Array) -> None:
        """Bind `network`. The caller may also split `key` or sample with it."""
        self.network = network
        self.variables = variables
        self._key = key
        self._call_count = 0

    def __call__(
        self, *inputs: Any, collections: Mapping[str, Tree] | None = None, **options: Any
    ) -> Any:
        """Apply the network.

        Args:
            *inputs: A batch of inputs.
            collections: Additional read-only collections for this call.
            **options: Keyword arguments of the module, or of linen's `apply`: `method` and `rngs`.

        Returns:
            The network's outputs.
        """
        variables = {**self.variables, **collections} if collections else self.variables
        if not (isinstance(self.network, nn.Module) or is_nnx_module(self.network)):
            return apply_network(self.network, variables, *inputs, **options)

        call_key = jax.random.fold_in(self._key, _FIRST_KEY_INDEX + self._call_count)
        self._call_count += 1
        dropout_key, default_key = jax.random.split(call_key)
        # Linen draws from `params` for any stream that has no key of its own.
        options["rngs"] = {"dropout": dropout_key, "params": default_key, **options.get("rngs", {})}
        options["mutable"] = get_mutable_collections(self.variables)
        interceptor = ModeInterceptor(training=True)
        outputs, updates = _apply_in_mode(self.network, interceptor, variables, inputs, options)
        for name, collection in updates.items():
            self._store_collection(name, collection)
        return outputs

    def _store_collection(self, name: str, collection: Tree) -> None:
        previous = self.variables[name]
        # A collection that grows, as with `sow`, or that has a batch axis, is output and not state.
        if _get_shapes(collection) == _get_shapes(previous):
            leaves = jax.lax.stop_gradient(jax.tree.leaves(collection))
            collection = jax.tree.structure(previous).unflatten(leaves)
            self.variables = flax.core.copy(self.variables, {name: collection})


def _get_shapes(tree: Tree) -> list[tuple[int, ...]]:
    return [jnp.shape(leaf) for leaf in jax.tree.leaves(tree)]


def _apply_in_mode(
    network: Network,
    interceptor: ModeInterceptor,
    variables: Tree,
    inputs: tuple[Any, ...],
    options: dict[str, Any],
) -> Any:
    module = _convert_nnx_modules(network)
    if not isinstance(module, nn.Module):
        return module.apply(variables, *inputs, **options)
    with nn.intercept_methods(interceptor):
        return module.apply(variables, *inputs, **_route_method(network, options))


def _route_method(network: Network, options: dict[str, Any]) -> dict[str, Any]:
    """Make the option `method` select a method of an NNX module, not of its linen wrapper."""
    if not is_nnx_module(network):
        return options
    return {"nnx_method" if name == "method" else name: value for name, value in options.items()}


def _convert_nnx_modules(value: Any) -> Any:
    """Replace each NNX module by a linen module, also among the attributes of linen modules."""
    if is_nnx_module(value):
        from jaxrl.agents.nnx_bridge import convert_to_linen  # `flax.nnx` is slow to import

        return convert_to_linen(value)
    if isinstance(value, nn.Module):
        names = [field.name for field in dataclasses.fields(value) if field.name != "parent"]
        changes = _convert_children({name: getattr(value, name, None) for name in names})
        return value.clone(**changes) if changes else value
    if isinstance(value, dict | flax.core.FrozenDict):
        changes = _convert_children(value)
        return {**value, **changes} if changes else value
    if isinstance(value, list | tuple):
        changes = _convert_children(dict(enumerate(value)))
        if changes:
            return tuple(changes.get(index, child) for index, child in enumerate(value))
    return value


def _convert_children(children: Mapping[Any, Any]) -> dict[Any, Any]:
    """Return the converted form of those `children` that contain an NNX module."""
    converted = {name: _convert_nnx_modules(child) for name, child in children.items()}
    return {name: child for name, child in converted.items() if child is not children[name]}
