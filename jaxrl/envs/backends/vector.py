"""Adapts a Gymnasium vector environment, whose copies all step and reset together."""

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv
from gymnasium.vector.utils import concatenate, create_empty_array, iterate
from gymnasium.wrappers.vector import DictInfoToList

from jaxrl.envs.actions import unbatch_actions
from jaxrl.envs.backends.base import EnvRequest, RawStep, Simulators
from jaxrl.envs.backends.gymnasium import read_recorded_return
from jaxrl.errors import UserError
from jaxrl.ops.trees import index_tree
from jaxrl.types import Tree


class VectorEnvAdapter(Simulators):
    """Steps a vector environment that resets a finished copy in the next step, as jaxrl does.

    A copy that a step leaves out moves all the same, so it must restart before it is used again.

    Args:
        env: The vector environment.
        request: What it was built from. It may be for only the first copies.
        resources: Is closed with this object.
    """

    applies_time_limit = True

    def __init__(
        self, env: VectorEnv, request: EnvRequest, resources: contextlib.ExitStack
    ) -> None:
        _check_request(env, request)
        self.observation_space = env.single_observation_space
        self.action_space = env.single_action_space
        self._env: Any = DictInfoToList(env)
        self._resources = resources
        self._seed: int | None = request.seeds[0]
        self._has_mask_method = isinstance(env.unwrapped, SyncVectorEnv | AsyncVectorEnv) and all(
            env.unwrapped.call("has_wrapper_attr", "action_masks")
        )
        self._is_current = np.zeros(env.num_envs, bool)
        self._resets_itself = np.zeros(env.num_envs, bool)

    def step(self, action: Tree, env_ids: np.ndarray, restart: np.ndarray) -> Iterator[RawStep]:
        if (self._is_current[env_ids] & (self._resets_itself[env_ids] == restart)).all():
            result = self._env.step(self._make_full_action(action, env_ids))
        elif restart.all():
            result = self._reset_all()
        else:
            raise UserError("The copies of a vector environment must all step together.")
        batch, rewards, terminations, truncations, infos = result
        self._is_current = np.isin(np.arange(self._env.num_envs), env_ids)
        self._resets_itself = np.logical_or(terminations, truncations)
        observations = list(iterate(self._env.observation_space, batch))
        masks = self._env.unwrapped.call("action_masks") if self._has_mask_method else None
        for index in env_ids.tolist():
            yield RawStep(
                observation=observations[index],
                reward=rewards[index],
                terminated=terminations[index],
                truncated=truncations[index],
                info=infos[index],
                action_mask=masks[index] if masks else None,
                episode_return=read_recorded_return(infos[index]),
            )

    def render(self) -> np.ndarray | None:
        return np.asarray(self._env.render()[0]) if self._env.render_mode == "rgb_array" else None

    def close(self) -> None:
        self._resources.close()

    def _reset_all(self) -> tuple[Any, ...]:
        observations, infos = self._env.reset(seed=self._seed)
        self._seed = None  # later episodes continue the environment's generator
        is_done = np.zeros(self._env.num_envs, bool)
        return observations, np.zeros(self._env.num_envs), is_done, is_done, infos

    def _make_full_action(self, action: Tree, env_ids: np.ndarray) -> Any:
        """The copies that are left out get the first action."""
        sources = np.zeros(self._env.num_envs, np.intp)
        sources[env_ids] = np.arange(len(env_ids))
        actions = unbatch_actions(self.action_space, index_tree(action, sources))
        batch = create_empty_array(self.action_space, len(sources))
        return concatenate(self.action_space, actions, batch)


def _check_request(env: VectorEnv, request: EnvRequest) -> None:
    # A SyncVectorEnv shares its metadata with all others of the same environment class.
    declared_mode = env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP)
    mode = AutoresetMode(getattr(env.unwrapped, "autoreset_mode", declared_mode))
    if mode is not AutoresetMode.NEXT_STEP:
        raise UserError(
            f"Its autoreset mode is {mode.name}. Create it with Gymnasium's default, "
            "AutoresetMode.NEXT_STEP, or pass a function that builds one copy."
        )
    if len(request.seeds) > env.num_envs:
        raise UserError(f"It has {env.num_envs} copies, and num_envs is {len(request.seeds)}.")
    if request.wrappers or request.time_limit:
        raise UserError(
            "Its copies cannot be given wrappers or a time_limit. Apply those when you create it, "
            "or pass a function that builds one copy."
        )
