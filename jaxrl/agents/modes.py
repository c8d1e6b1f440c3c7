"""Telling every module in a network whether it is training or evaluating.

A mode flag is a method argument or a module attribute that is named in `TRAINING_VALUES`. Training
sets the flags that have no explicit value, so a layer can be frozen. An attribute that equals its
default has none. Evaluation sets all of them.
"""

import inspect
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import flax.linen as nn
from flax.linen.module import InterceptorContext

# Each mode flag's value in training. Evaluation has the opposite value.
TRAINING_VALUES = {
    "train": True,
    "training": True,
    "is_training": True,
    "update_stats": True,
    "deterministic": False,
    "use_running_average": False,
}


@dataclass
class ModeInterceptor:
    """An interceptor for `nn.intercept_methods` that sets the mode flags of every module.

    Attributes:
        training: The mode.
        has_found_flag: Whether any module that was called so far has a mode.
    """

    training: bool
    has_found_flag: bool = False

    def __call__(
        self,
        call_method: Callable[..., Any],
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        context: InterceptorContext,
    ) -> Any:
        module = context.module
        if context.method_name == "__call__" and _is_nnx_bridge(module):
            self.has_found_flag = True
            method = kwargs.get("nnx_method") or "__call__"
            nnx_method = partial(self._call_nnx_method, module, method)
            return call_method(*args, **kwargs | {"nnx_method": nnx_method})

        signature = inspect.signature(context.orig_method)
        attributes = _list_flag_attributes(module)
        for name in attributes:
            self.has_found_flag = True
            is_default = vars(module)[name] is getattr(type(module), name, None)
            if is_default or not self.training:
                # A bound module is a copy that belongs to this call of `apply`.
                object.__setattr__(module, name, self._get_flag_value(name))
        # Flax rejects a flag that is both an attribute and an argument.
        return self._call_with_flags(call_method, signature, args, kwargs, attributes)

    def _call_nnx_method(
        self,
        bridge: nn.Module,
        method: str | Callable[..., Any],
        module: Any,
        /,
        *args: Any,
        **kwargs: Any,
    ) -> Any:
        """Call a method of the NNX `module` that `bridge` has built, with its mode and keys set."""
        from jaxrl.agents.nnx_bridge import reseed_module  # `flax.nnx` is slow to import

        if self.training:
            module.train()
        else:
            module.eval()
        function = getattr(module, method) if isinstance(method, str) else partial(method, module)
        signature = inspect.signature(function)
        rngs = reseed_module(module, bridge)
        if "rngs" in signature.parameters:
            kwargs.setdefault("rngs", rngs)
        return self._call_with_flags(function, signature, args, kwargs)

    def _call_with_flags(
        self,
        function: Callable[..., Any],
        signature: inspect.Signature,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        excluded_names: list[str] | None = None,
    ) -> Any:
        names = (signature.parameters.keys() & TRAINING_VALUES.keys()) - set(excluded_names or ())
        if not names:
            return function(*args, **kwargs)
        self.has_found_flag = True
        call = signature.bind_partial(*args, **kwargs)
        for name in names:
            if not self.training or call.arguments.get(name) is None:
                call.arguments[name] = self._get_flag_value(name)
        return function(*call.args, **call.kwargs)

    def _get_flag_value(self, name: str) -> bool:
        return TRAINING_VALUES[name] if self.training else not TRAINING_VALUES[name]


def _list_flag_attributes(module: nn.Module) -> list[str]:
    """Return the mode flags that `module` takes as attributes, and not as arguments instead."""
    values = {name: value for name, value in vars(module).items() if name in TRAINING_VALUES}
    if None in values.values() and callable(module):
        arguments = inspect.signature(module.__call__).parameters
        values = {
            name: value
            for name, value in values.items()
            if value is not None or name not in arguments
        }
    return [name for name, value in values.items() if isinstance(value, bool | None)]


def is_nnx_module(value: object) -> bool:
    """Return whether `value` is an NNX module, without the slow import of `flax.nnx`."""
    nnx = sys.modules.get("flax.nnx")
    return nnx is not None and isinstance(value, nnx.Module)


def _is_nnx_bridge(module: nn.Module) -> bool:
    nnx = sys.modules.get("flax.nnx")
    return nnx is not None and isinstance(module, nnx.bridge.ToLinen)
