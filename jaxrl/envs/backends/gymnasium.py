"""The backend for environments written in Python: Gymnasium's, Gym's and PettingZoo's."""

import contextlib
import inspect
import pkgutil
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from types import ModuleType
from typing import Any
from weakref import WeakValueDictionary

import gymnasium
import numpy as np
from gymnasium.vector import VectorEnv
from gymnasium.wrappers import RecordEpisodeStatistics, TimeLimit

from jaxrl.envs.actions import unbatch_actions
from jaxrl.envs.backends.base import Backend, EnvRequest, Kwargs, RawStep, Simulators
from jaxrl.envs.backends.legacy_gym import OldGymEnv, get_gym_specs
from jaxrl.envs.backends.pettingzoo import PettingZooAdapter
from jaxrl.envs.fingerprint import has_env_methods
from jaxrl.envs.masks import find_mask
from jaxrl.errors import UserError, import_user_module
from jaxrl.types import Tree

# These ids import whichever module their `env_id` argument names.
_COMPATIBILITY_IDS = ("GymV21Environment-v0", "GymV26Environment-v0")
_INTERFACE_MESSAGE = (
    "A gymnasium.Env must follow Gymnasium: reset(seed=...) returns (observation, info), and "
    "step returns (observation, reward, terminated, truncated, info)."
)
# The environments that are in use, by `id`. An entry ends when its simulators are closed or freed.
_claims: WeakValueDictionary[int, contextlib.ExitStack] = WeakValueDictionary()


class GymnasiumAdapter(Simulators):
    """Steps Gymnasium environments one after another, in this process.

    Args:
        envs: One environment for each copy. Any that is not a `gymnasium.Env` must follow Gym.
        request: What they were built from.
        resources: Is closed with this object.
    """

    def __init__(
        self, envs: Sequence[Any], request: EnvRequest, resources: contextlib.ExitStack
    ) -> None:
        self._resources = resources
        self._envs = [env if isinstance(env, gymnasium.Env) else OldGymEnv(env) for env in envs]
        self._seeds: list[int | None] = list(request.seeds)
        self._behavior_version = request.behavior_version
        self.observation_space = self._envs[0].observation_space
        self.action_space = self._envs[0].action_space
        _check_reset_signature(self._envs[0])
        for env in self._envs[1:]:
            if env.action_space != self.action_space:
                raise UserError(
                    f"All copies must have one action space, but there are {self.action_space} "
                    f"and {env.action_space}. See --env-kwargs."
                )

        limits = [wrapper for env in self._envs for wrapper in _find_wrappers(env, TimeLimit)]
        self.applies_time_limit = request.time_limit is None
        if self.applies_time_limit:
            self.time_limit = max((limit._max_episode_steps for limit in limits), default=None)
        else:
            for limit in limits:
                resources.callback(setattr, limit, "_max_episode_steps", limit._max_episode_steps)
                limit._max_episode_steps = sys.maxsize

        self._return_readers = [_RawReturnReader(env) for env in self._envs]

    def step(self, action: Tree, env_ids: np.ndarray, restart: np.ndarray) -> Iterator[RawStep]:
        actions = unbatch_actions(self.action_space, action)
        for index, slot_action, is_restarting in zip(
            env_ids.tolist(), actions, restart.tolist(), strict=True
        ):
            step = self._reset_copy(index) if is_restarting else self._step_copy(index, slot_action)
            yield self._add_method_mask(self._envs[index], step)

    def render(self) -> np.ndarray | None:
        env = self._envs[0]
        return np.asarray(env.render()) if env.render_mode == "rgb_array" else None

    def close(self) -> None:
        self._resources.close()

    def _reset_copy(self, index: int) -> RawStep:
        result = self._envs[index].reset(seed=self._seeds[index])
        if not isinstance(result, tuple | list) or len(result) != 2:
            raise UserError(_INTERFACE_MESSAGE)
        self._seeds[index] = None  # later episodes continue the environment's generator
        self._return_readers[index].start_episode()
        observation, info = result
        return RawStep(observation, info=info)

    def _step_copy(self, index: int, action: Any) -> RawStep:
        result = self._envs[index].step(action)
        if len(result) != 5:
            raise UserError(_INTERFACE_MESSAGE)
        observation, reward, terminated, truncated, info = result
        raw_return = None
        if self._behavior_version >= 2:
            raw_return = self._return_readers[index].read_return(info)
        return RawStep(observation, reward, terminated, truncated, info, episode_return=raw_return)

    def _add_method_mask(self, env: gymnasium.Env, step: RawStep) -> RawStep:
        """Reads `action_masks`, the convention of sb3-contrib, unless `info` has a mask."""
        if not env.has_wrapper_attr("action_masks"):
            return step
        if step.info and find_mask(step.info, self._behavior_version) is not None:
            return step
        mask = env.get_wrapper_attr("action_masks")
        return step._replace(action_mask=mask() if callable(mask) else mask)


class _RawReturnReader:
    """Reads the return that was recorded beneath any wrappers that scale or clip rewards."""

    def __init__(self, env: gymnasium.Env) -> None:
        recorders = _find_wrappers(env, RecordEpisodeStatistics)
        self._recorder = recorders[-1] if recorders else None
        self._return_at_start = 0.0

    def start_episode(self) -> None:
        # An outer wrapper may start an episode without resetting the recorder, as at a lost life.
        if self._recorder is not None:
            self._return_at_start = np.asarray(self._recorder.episode_returns).item()

    def read_return(self, info: Any) -> float | None:
        if self._recorder is not None:
            return float(np.sum(self._recorder.episode_returns)) - self._return_at_start
        return read_recorded_return(info)


def make_python_simulators(
    envs: Iterable[Any], request: EnvRequest, closes_envs: bool = True
) -> Simulators:
    """Wraps and adapts an environment for each copy. If that fails, they are closed.

    Args:
        envs: The environments, which a generator may build one at a time.
        request: What they are built from.
        closes_envs: False for environments that belong to the user.
    """
    with contextlib.ExitStack() as cleanup:
        resources = cleanup.enter_context(contextlib.ExitStack())
        wrapped_envs = []
        for env in envs:
            _check_single_env(env)
            claim_env(env, resources)
            try:
                env = _apply_wrappers(env, request.wrappers)
            finally:
                if closes_envs and hasattr(env, "close"):
                    resources.callback(env.close)
            wrapped_envs.append(env)
        is_multi_agent = hasattr(wrapped_envs[0], "possible_agents")
        adapter = PettingZooAdapter if is_multi_agent else GymnasiumAdapter
        simulators = adapter(wrapped_envs, request, resources)
        cleanup.pop_all()
    return simulators


def make_gymnasium_simulators(request: EnvRequest) -> Simulators:
    """Builds copies of a registered id, of `module:Id`, `module:Class` or `module:function`."""
    envs = (_make_copy(request.env_id, kwargs) for kwargs in request.kwargs)
    return make_python_simulators(envs, request)


def claim_env(env: Any, resources: contextlib.ExitStack) -> None:
    """Refuses any second use of one environment object until `resources` is closed."""
    key = id(getattr(env, "unwrapped", env))
    if key in _claims:
        raise UserError(
            "One environment object cannot be several copies. A function must build a new one at "
            "each call. To use an existing environment, pass it without the function."
        )
    _claims[key] = resources
    resources.callback(_claims.pop, key, None)


def read_recorded_return(info: Any) -> float | None:
    """Returns the return that a recorder or Stable-Baselines3's Monitor adds to a last `info`."""
    statistics = info.get("episode") if isinstance(info, dict) else None
    if isinstance(statistics, Mapping) and "r" in statistics:
        return float(np.sum(statistics["r"]))
    return None


def list_gymnasium_ids(excluded_packages: tuple[str, ...] = ()) -> list[str]:
    """Returns the registered ids, except those whose entry point has one of these prefixes."""
    return [
        env_id
        for env_id, spec in gymnasium.registry.items()
        if env_id not in _COMPATIBILITY_IDS
        and not str(spec.entry_point).startswith(excluded_packages)
    ]


def list_constructors(module: ModuleType) -> list[str]:
    """Returns a module's environment classes and PettingZoo's `parallel_env`."""
    return [
        name
        for name, member in vars(module).items()
        if name == "parallel_env" or (isinstance(member, type) and has_env_methods(member))
    ]


def list_functions(module: ModuleType) -> list[str]:
    """Returns a module's callable members other than classes, any of which may be a factory."""
    members = vars(module).items()
    return [name for name, member in members if callable(member) and not isinstance(member, type)]


def call_constructor(constructor: Callable[..., Any], kwargs: Kwargs) -> Any:
    """Returns `constructor(**kwargs)`, or raises `UserError` if it takes other arguments."""
    try:
        inspect.signature(constructor).bind(**kwargs)
    except TypeError as error:
        raise UserError(f"{error}. See --env-kwargs.") from error
    return constructor(**kwargs)


def _make_copy(env_id: str, kwargs: Kwargs) -> Any:
    module_name, _, name = env_id.rpartition(":")
    module = import_user_module(module_name) if module_name else None
    if module and name in (*list_constructors(module), *list_functions(module)):
        return call_constructor(getattr(module, name), kwargs)
    if module and name not in gymnasium.registry:
        return _make_gym_copy(get_gym_specs()[name], kwargs)
    try:
        # The checker asserts on an `info` of None, and `BatchedEnv` validates each step itself.
        return gymnasium.make(name, **{"disable_env_checker": True} | kwargs)
    except gymnasium.error.UnregisteredEnv as error:
        raise UserError(f"{error} In a worker process, name it as module:{name}.") from error
    except (gymnasium.error.DependencyNotInstalled, ImportError) as error:
        raise UserError(f"It needs a package that is missing: {error}") from error
    except TypeError as error:
        if "argument" not in str(error):
            raise
        raise UserError(f"{error}. See --env-kwargs.") from error


def _make_gym_copy(spec: Any, kwargs: Kwargs) -> Any:
    """Bypasses `gym.make`, whose wrappers expect the interface of the installed version."""
    entry_point = spec.entry_point
    constructor = entry_point if callable(entry_point) else pkgutil.resolve_name(entry_point)
    default_kwargs = getattr(spec, "kwargs", None) or getattr(spec, "_kwargs", {})
    env = call_constructor(constructor, default_kwargs | kwargs)
    return TimeLimit(OldGymEnv(env), spec.max_episode_steps) if spec.max_episode_steps else env


def _check_single_env(env: Any) -> None:
    if isinstance(env, VectorEnv) or hasattr(env, "step_async"):
        raise UserError(
            f"{type(env).__name__} is a batch of environments. Pass a function that builds one "
            "copy, or the instance of a Gymnasium vector environment."
        )
    if not has_env_methods(type(env)):
        raise UserError(f"Expected an environment with reset and step, not {env!r:.200}.")


def _apply_wrappers(env: Any, wrappers: Sequence[Callable[[Any], Any]]) -> Any:
    if wrappers and not isinstance(env, gymnasium.Env) and not hasattr(env, "possible_agents"):
        env = OldGymEnv(env)
    for wrapper in wrappers:
        name = getattr(wrapper, "__name__", wrapper)
        try:
            inspect.signature(wrapper).bind(env)
        except TypeError as error:
            raise UserError(
                f"The wrapper {name} gets only the environment: {error}. Give its arguments with "
                "functools.partial, or in a function of your own."
            ) from error
        env = wrapper(env)
        if not has_env_methods(type(env)):
            raise UserError(f"The wrapper {name} must return an environment, not {env!r:.200}.")
    return env


def _check_reset_signature(env: gymnasium.Env) -> None:
    parameters = inspect.signature(env.unwrapped.reset).parameters
    has_var_keyword = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
    if "seed" not in parameters and not has_var_keyword:
        raise UserError(_INTERFACE_MESSAGE)


def _find_wrappers[W](env: gymnasium.Env, wrapper_type: type[W]) -> list[W]:
    """Returns the wrappers of this type around `env`, outermost first."""
    wrappers = []
    while isinstance(env, gymnasium.Wrapper):
        if isinstance(env, wrapper_type):
            wrappers.append(env)
        env = env.env
    return wrappers


GYMNASIUM = Backend(
    "gymnasium", list_gymnasium_ids, make_gymnasium_simulators, applies_wrappers=True
)
