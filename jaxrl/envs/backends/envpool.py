"""The backends for EnvPool, whose simulators step in their own threads.

EnvPool is slow to import, so it is imported only where it is used.
"""

import math
import warnings
from typing import Any

import gymnasium
import jax
import numpy as np
from gymnasium import spaces

from jaxrl.envs.atari import FRAME_SKIP, AtariProtocol
from jaxrl.envs.backends.base import Backend, EnvRequest, Kwargs, RawStep, Simulators
from jaxrl.errors import UserError, format_suggestion
from jaxrl.ops.trees import index_tree
from jaxrl.types import Tree

_ATARI_FAMILY = "envpool.atari"
# The simulators of these families end an episode at a fixed step, whatever their options say.
_FIXED_LIMIT_FAMILIES = ("envpool.procgen", "envpool.jumanji")
# In these families `max_episode_steps` only ends episodes. Others may use it in their rewards.
_PLAIN_LIMIT_FAMILIES = (
    _ATARI_FAMILY,
    "envpool.box2d",
    "envpool.classic_control",
    "envpool.mujoco.gym",
    "envpool.toy_text",
)
_NO_TIME_LIMIT = 2**31 - 1
_INTERNAL_INFO_NAMES = ("env_id", "elapsed_step", "lives", "reward", "terminated")
# Options that would break the contract, and what to use in their place.
_RESERVED_OPTIONS = {
    "num_envs": "--num-envs",
    "batch_size": "--num-envs",
    "num_threads": "--workers",
    "seed": "--seed",
    "env_seed": "--seed",
    "episodic_life": "--life-loss-ends-return",
    "reward_clip": "--clip-rewards",
    "auto_reset": "nothing, since jaxrl resets each finished episode",
}
# Where EnvPool's defaults differ from Gymnasium's task of the same id. Without `post_constraint`,
# MuJoCo does not compute contact forces.
_GYMNASIUM_OPTIONS = {
    "Humanoid-v4": {"post_constraint": True},
    "HumanoidStandup-v4": {"post_constraint": True},
}

# Gymnasium observes a Tuple of categories of these sizes, where EnvPool has a Box of integers.
_GYMNASIUM_CATEGORIES = {"Blackjack-v1": (32, 11, 2)}


class EnvPoolAdapter(Simulators):
    """One pool of a single-player EnvPool task."""

    def __init__(self, request: EnvRequest) -> None:
        options = _choose_options(request)
        self.time_limit = _get_time_limit(_get_default_options(request.env_id) | options)
        # Many tasks do not stop at `max_episode_steps`, which version 1 relied on.
        self.applies_time_limit = request.behavior_version == 1
        if not self.applies_time_limit and get_family(request.env_id) in _PLAIN_LIMIT_FAMILIES:
            # EnvPool would report a termination at the last step as a truncation.
            options["max_episode_steps"] = _NO_TIME_LIMIT
        with warnings.catch_warnings(action="ignore"):  # about the precision of EnvPool's spaces
            self._pool = _get_registry().make_gymnasium(
                request.env_id,
                num_envs=len(request.seeds),
                seed=list(request.seeds),
                num_threads=request.num_threads,
                **options,
            )
            self.observation_space = _correct_bounds(self._pool.observation_space)
            self.action_space = self._pool.action_space
        self._has_categories = (
            request.behavior_version >= 2 and request.env_id in _GYMNASIUM_CATEGORIES
        )
        if self._has_categories:
            sizes = _GYMNASIUM_CATEGORIES[request.env_id]
            self.observation_space = spaces.Tuple(spaces.Discrete(size) for size in sizes)
        self._counts_lives = request.atari is not None and request.atari.life_loss_ends_return
        self._resets_itself = np.zeros(len(request.seeds), bool)
        self._is_stepping = False

    def send(self, action: Tree, env_ids: np.ndarray, restart: np.ndarray) -> None:
        self._is_stepping = np.count_nonzero(restart & ~self._resets_itself[env_ids]) == 0
        if self._is_stepping:
            self._pool.send(action, env_ids)

    def step(self, action: Tree, env_ids: np.ndarray, restart: np.ndarray) -> RawStep:
        if self._is_stepping:
            result = self._pool.recv()
        else:
            result = self._step_with_resets(action, env_ids, restart)
        observation, reward, terminated, truncated, info = result
        self._resets_itself[env_ids] = terminated | truncated
        lives = info["lives"] if self._counts_lives else None
        for name in _INTERNAL_INFO_NAMES:
            info.pop(name, None)
        return RawStep(
            observation=tuple(observation.T) if self._has_categories else observation,
            reward=reward,
            terminated=terminated,
            truncated=truncated,
            info=info,
            lives=lives,
        )

    def render(self) -> np.ndarray | None:
        try:
            return np.asarray(self._pool.render())[0]
        except RuntimeError as error:
            if "not implemented" not in str(error):
                raise
            return None

    def close(self) -> None:
        self._pool.close()

    def _step_with_resets(
        self, action: Tree, env_ids: np.ndarray, restart: np.ndarray
    ) -> tuple[Any, ...]:
        """Restarts episodes that EnvPool has not ended, which takes a call of its own."""
        observation, info = self._pool.reset(env_ids[restart])
        is_done = np.zeros(np.count_nonzero(restart), bool)
        reset_result = (observation, is_done.astype(np.float32), is_done, is_done, info)
        if restart.all():
            return reset_result
        step_result = self._pool.step(index_tree(action, ~restart), env_ids[~restart])
        order = np.argsort(np.concatenate([env_ids[restart], env_ids[~restart]]))
        return jax.tree.map(lambda *parts: np.concatenate(parts)[order], reset_result, step_result)


def list_envpool_ids() -> list[str]:
    """Returns the ids of EnvPool's tasks, except the Atari games."""
    return [env_id for env_id in _get_registry().specs if get_family(env_id) != _ATARI_FAMILY]


def list_atari_ids() -> list[str]:
    """Returns the ids of EnvPool's Atari games."""
    return [env_id for env_id in _get_registry().specs if get_family(env_id) == _ATARI_FAMILY]


def get_family(env_id: str) -> str:
    """Returns the name of the EnvPool module that implements a task."""
    module_name, _, _ = _get_registry().specs[env_id]
    return module_name


def _get_registry() -> Any:
    from envpool.registration import registry

    return registry


def _correct_bounds(space: spaces.Space) -> spaces.Space:
    """EnvPool declares "no lower bound" as the smallest positive number, as in Box2D's tasks."""
    if not isinstance(space, spaces.Box) or space.low.dtype.kind != "f":
        return space
    is_unbounded = (space.low == np.finfo(space.low.dtype).tiny).all()
    return spaces.Box(-np.inf, np.inf, space.shape, space.low.dtype.type) if is_unbounded else space


def _get_default_options(env_id: str) -> Kwargs:
    try:
        return _get_registry().make_spec(env_id).config._asdict()
    except ImportError as error:
        raise UserError(
            f"EnvPool cannot load it: {error}. On Debian, its MuJoCo tasks need "
            "`apt-get install libegl1 libopengl0`."
        ) from error


def _choose_options(request: EnvRequest) -> Kwargs:
    kwargs = request.get_shared_kwargs()
    defaults = _get_default_options(request.env_id)
    if unknown := sorted(kwargs.keys() - {*defaults, "render_mode"}):
        suggestion = format_suggestion(unknown[0], defaults)
        if request.env_id in gymnasium.registry:
            suggestion += f" For Gymnasium's arguments, use gymnasium:{request.env_id}."
        raise UserError(f"It has no option {unknown[0]!r}.{suggestion}")
    if (defaults | kwargs)["max_num_players"] > 1:
        raise UserError("It has several players, which is not supported for EnvPool's tasks.")

    options = _get_atari_options(request.atari) if request.atari else {}
    if request.behavior_version == 1:
        time_limit = request.time_limit or kwargs.get("max_episode_steps")
        return options | kwargs | _get_time_limit_options(defaults | kwargs, time_limit)

    if reserved := sorted(kwargs.keys() & _RESERVED_OPTIONS.keys()):
        raise UserError(
            f"jaxrl sets the option {reserved[0]!r}. Use {_RESERVED_OPTIONS[reserved[0]]}."
        )
    options |= _GYMNASIUM_OPTIONS.get(request.env_id, {})
    if "auto_reset" in defaults:  # it would replace an episode's final observation
        options["auto_reset"] = False
    options |= kwargs
    return options | _choose_time_limit_options(request, defaults | options)


def _choose_time_limit_options(request: EnvRequest, config: Kwargs) -> Kwargs:
    """`BatchedEnv` applies a shorter limit, so only a longer one needs EnvPool's options.

    EnvPool reports any ending at or after `max_episode_steps` as a truncation, so lowering that
    option would hide terminations.
    """
    if "duration" in config:
        duration_in_steps = config["duration"] * config["policy_frequency"]
        own_limit = request.kwargs[0].get("max_episode_steps", duration_in_steps)
        return _get_time_limit_options(config, max(own_limit, request.time_limit or 0))
    if request.time_limit is None or request.time_limit <= config["max_episode_steps"]:
        return {}
    if get_family(request.env_id) in _FIXED_LIMIT_FAMILIES:
        raise UserError(
            f"Its episodes end after at most {config['max_episode_steps']} steps, so "
            f"--time-limit {request.time_limit} cannot apply. Use a lower limit."
        )
    return _get_time_limit_options(config, request.time_limit)


def _get_time_limit_options(config: Kwargs, time_limit: int | None) -> Kwargs:
    if time_limit is None:
        return {}
    if "duration" not in config:
        return {"max_episode_steps": time_limit}
    # The driving tasks count whole seconds.
    duration = math.ceil(time_limit / config["policy_frequency"])
    return {"duration": duration, "max_episode_steps": duration * config["policy_frequency"]}


def _get_time_limit(config: Kwargs) -> int | None:
    """BabyAI's tasks declare 0, and choose a limit for each episode."""
    time_limit = config["max_episode_steps"]
    return time_limit if 0 < time_limit < _NO_TIME_LIMIT else None


def _get_atari_options(protocol: AtariProtocol) -> Kwargs:
    return {
        "repeat_action_probability": protocol.sticky_actions,
        "noop_max": protocol.noop_max,
        "full_action_space": protocol.full_action_space,
        "img_height": protocol.frame_size,
        "img_width": protocol.frame_size,
        "max_episode_steps": protocol.max_game_steps,
        "frame_skip": FRAME_SKIP,
        "use_inter_area_resize": True,  # bilinear resizing skips pixels, and can lose a small ball
        "use_fire_reset": protocol.fire_reset,
        # jaxrl stacks frames, counts lives and clips rewards itself, so raw scores stay visible.
        "stack_num": 1,
        "episodic_life": False,
        "reward_clip": False,
    }


ENVPOOL = Backend("envpool", list_envpool_ids, EnvPoolAdapter, has_independent_copies=True)
ATARI = Backend(
    "atari", list_atari_ids, EnvPoolAdapter, has_atari_protocol=True, has_independent_copies=True
)
