"""The function that builds a run's agent: the recipe's, or the user's own from `--agent`."""

import inspect
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import flax.linen as nn

from jaxrl.agents.base import GradientAgent
from jaxrl.agents.modes import is_nnx_module
from jaxrl.algorithms.registry import import_reference, load_recipe
from jaxrl.config.base import DEFAULT_AGENT, Config
from jaxrl.errors import UserError
from jaxrl.protocols import Agent
from jaxrl.runner.components import AgentBuilder
from jaxrl.types import EnvSpec

# Takes a config, an `EnvSpec` and any `agent_kwargs`, and returns an agent.
type AgentFunction = Callable[..., Agent[Any, Any]]


def build_agent(config: Config, spec: EnvSpec) -> Any:
    """Return the agent that a config describes. Its `replace` swaps any part for your own.

    Args:
        config: A run's config, as an `--agent` function gets it or `make_config` returns it.
        spec: The environment's observations and actions.
    """
    return _build_versioned_agent(load_recipe(config.algorithm).build_agent, config, spec)


def get_function_reference(function: AgentFunction) -> str:
    """Return what a run records of a function. One that cannot be imported is in angle brackets."""
    if function is build_agent:
        return DEFAULT_AGENT
    if isinstance(function, nn.Module) or is_nnx_module(function):
        raise UserError(
            f"agent must be a function of a config and a spec, not a {type(function).__name__}. "
            "Return jaxrl.build_agent(config, spec).replace(network=...) from one."
        )
    module = getattr(function, "__module__", "")
    name = getattr(function, "__qualname__", "")
    if module != "__main__" and getattr(sys.modules.get(module), name, None) is function:
        return f"{module}:{name}"
    return f"<function {name.rpartition('.')[2] or 'object'}>"


def get_agent_builder(config: Config, function: AgentFunction | None = None) -> AgentBuilder:
    """Return `function`, or else the one that `config.agent` names, with `agent_kwargs` bound."""
    function = function or _import_agent_function(config.agent)
    kwargs = config.agent_kwargs or {}
    try:
        inspect.signature(function).bind(config, None, **kwargs)
    except (TypeError, ValueError) as error:
        raise UserError(
            f"{config.agent} must take a config, a spec and any --agent-kwargs: {error}."
        ) from error
    return partial(_build_versioned_agent, partial(function, **kwargs))


def set_behavior_version(agent: Agent[Any, Any], version: int) -> Agent[Any, Any]:
    """Return `agent` as it behaves in runs of `version`. Other classes of agent are unchanged."""
    return agent.replace(behavior_version=version) if isinstance(agent, GradientAgent) else agent


def _build_versioned_agent(build: AgentFunction, config: Config, spec: EnvSpec) -> Agent[Any, Any]:
    # A user's function may construct its agent directly, without the config's version.
    return set_behavior_version(build(config, spec), config.behavior_version)


def _import_agent_function(reference: str) -> AgentFunction:
    if reference == DEFAULT_AGENT:
        return build_agent
    if reference.startswith("<"):
        raise UserError(
            f"This run's agent came from {reference}, which cannot be imported. "
            "Use the run from Python, with that function as `agent`."
        )
    if ":" not in reference:
        raise UserError(f"--agent must be module:function or default, not {reference!r}.")
    return import_reference(reference)
