"""The recipe: all that jaxrl knows about an algorithm."""

from __future__ import annotations  # Matplotlib is imported only to draw

import contextlib
import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jax

from jaxrl.algorithms.fixed_envs import fit_config_to_env
from jaxrl.config.base import Config, EnvConfig, OnlineConfig
from jaxrl.config.validation import replace_values
from jaxrl.envs.atari import AtariProtocol
from jaxrl.envs.batched import HostEnv
from jaxrl.envs.factory import EnvFactory
from jaxrl.envs.names import resolve_env_name
from jaxrl.errors import UserError
from jaxrl.protocols import Agent, Buffer
from jaxrl.runner.callbacks.curve import plot_returns
from jaxrl.runner.components import RunComponents
from jaxrl.runner.drivers.base import Driver
from jaxrl.runner.run import Callback
from jaxrl.runner.update_schedule import UpdateSchedule, make_update_schedule
from jaxrl.storage.migrations import FORMAT_1_ENV_KWARGS
from jaxrl.types import EnvSpec, Tree

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MAX_EVALUATION_ENVS = 32


class Recipe[C: Config](ABC):
    """Builds an algorithm's parts from its config, of type `C`.

    Most algorithms subclass `ReplayRecipe` or `RolloutRecipe`, set `presets`, and override only
    `build_agent`. A recipe has no state, and its constructor takes no arguments.

    Attributes:
        presets: Named configs. The first is the one that `--help` shows.
        buffer_protocol: The protocol that the buffer must implement.
        keeps_best_policy: Whether the latest policy is the best, whatever evaluations say.
    """

    presets: Mapping[str, C]
    buffer_protocol: type = Buffer
    keeps_best_policy: bool = False

    def select_preset(self, overrides: Mapping[str, Any]) -> str:
        """Return the preset to use if the user names none, given the user's other settings."""
        return next(iter(self.presets))

    def resolve_config(self, config: C, overrides: Mapping[str, Any]) -> C:
        """Return the preset `config` with the user's validated `overrides` applied.

        Override this to adapt defaults to the user's settings, or to refuse a combination.
        """
        settings = dict(overrides)
        config = self.select_env(config, settings.pop("env", ""))
        return replace_values(config, settings)

    @abstractmethod
    def select_env(self, config: C, env: str) -> C:
        """Return `config` for the environment named `env`, or raise `UserError`."""

    @abstractmethod
    def make_env_factory(self, config: C, step: int = 0, evaluation: bool = False) -> EnvFactory:
        """Describe the training or evaluation environments.

        `step` varies their seeds, so that no resume or evaluation repeats another's episodes.
        """

    def start_env(
        self, config: C, factory: EnvFactory, check_cancelled: Callable[[], None] = lambda: None
    ) -> HostEnv:
        """Start a factory's environments on this machine."""
        return factory.make()

    def probe_env(self, config: C, evaluation: bool = False) -> HostEnv:
        """Return one copy of the environment, closed again, for its `spec` and `action_codec`."""
        with self.make_env_factory(config, evaluation=evaluation).make_subset(range(1)) as env:
            return env

    def open_training_env(
        self,
        config: C,
        step: int,
        resources: contextlib.ExitStack,
        check_cancelled: Callable[[], None],
    ) -> tuple[EnvSpec, HostEnv | None]:
        """Return the spec to learn for, and the training environments if this process steps them.

        Args:
            config: The run's config.
            step: The step that the run resumes from.
            resources: Closes whatever this opens, when the run ends.
            check_cancelled: Raises after a stop signal. Call it while waiting.
        """
        env = self.start_env(config, self.make_env_factory(config, step), check_cancelled)
        return env.spec, resources.enter_context(env)

    @abstractmethod
    def build_agent(self, config: C, spec: EnvSpec) -> Agent:
        """Return the agent, or raise `UserError` if it cannot handle the spaces in `spec`."""

    @abstractmethod
    def build_buffer(self, config: C, spec: EnvSpec) -> Buffer:
        """Return the buffer, with `config.num_envs * spec.num_agents` streams."""

    def select_buffer_devices(
        self, config: C, buffer: Buffer, spec: EnvSpec, extras: Tree, devices: list[jax.Device]
    ) -> list[jax.Device]:
        """Return where the buffer lives, given the learner's `devices`; raise if it cannot fit."""
        return devices

    def build_update_schedule(self, config: C, agent: Agent, buffer: Buffer) -> UpdateSchedule:
        """Return the schedule that says when updates are due."""
        return make_update_schedule(agent, buffer)

    @abstractmethod
    def build_driver(self, config: C, components: RunComponents) -> Driver:
        """Return the driver, which interleaves acting and learning."""

    def build_callbacks(self, config: C, components: RunComponents) -> list[Callback]:
        """Return the algorithm's own callbacks. They run before logging, evaluation and saving."""
        return []

    def is_single_program(self, config: C) -> bool:
        """Return whether the run is one `Loop`, which `build_loop` returns and a sweep vmaps."""
        return False

    def can_share_env(self, config: C) -> bool:
        """Return whether a sweep may step the run's environments in one pool with other runs'."""
        return False

    def check_initial_policy(self, config: C, source_settings: Mapping[str, Any]) -> None:
        """Raise `UserError` if the weights of `--init-from` would mean something else here."""
        return

    def compute_policy_metrics(
        self, config: C, agent: Agent, policy: Tree, overrides: Mapping[str, Any]
    ) -> dict[str, float]:
        """Return further results for `evaluate_run`, given the settings that its caller changed."""
        return {}

    def play_game(
        self, config: C, agent: Agent, policy: Tree, second: bool, simulations: int
    ) -> None:
        """Let a person play against the policy in the terminal, for `jaxrl play`."""
        raise UserError(f"jaxrl play needs a two-player game, as alphazero has, not {config.env}.")

    def plot_curve(self, axes: Axes, run_dir: Path) -> None:
        """Draw curve.png's content."""
        plot_returns(axes, run_dir)


class EnvRecipe[C: EnvConfig](Recipe[C]):
    """A recipe that trains or evaluates in a single-player environment."""

    def resolve_config(self, config: C, overrides: Mapping[str, Any]) -> C:
        config = super().resolve_config(config, overrides)
        return fit_config_to_env(config, overrides) if isinstance(config, OnlineConfig) else config

    def select_preset(self, overrides: Mapping[str, Any]) -> str:
        if len(self.presets) == 1:
            return super().select_preset(overrides)
        name = resolve_env_name(overrides["env"])
        if name.backend.has_atari_protocol or name.backend.is_two_player:  # no need to build those
            return self._find_preset("fast")
        kwargs = overrides.get("env_kwargs")
        factory = EnvFactory(
            name.canonical,
            kwargs=kwargs[0] if kwargs and isinstance(kwargs, list) else kwargs or None,
            observation_layout=overrides.get("observation_layout", "auto"),
            wrappers=overrides.get("wrappers") or (),
        )
        with factory.make() as env:
            return self.select_preset_for_spec(env.spec)

    def select_preset_for_spec(self, spec: EnvSpec) -> str:
        """Return `fast` for images, `grid` for boards of flags, else `continuous` or `vector`."""
        if spec.observation_kind == "vector":
            return self._find_preset("continuous" if spec.continuous else "vector")
        return self._find_preset("fast" if spec.observation_kind == "image" else "grid")

    def select_env(self, config: C, env: str) -> C:
        name = resolve_env_name(env)
        if name.backend.is_two_player:
            raise UserError(
                f"--env {env} is a two-player game, which {config.algorithm} does not support. "
                "Use alphazero."
            )
        protocol = None
        if name.backend.has_atari_protocol:
            protocol = name.protocol(config.atari or AtariProtocol())
        return replace(config, env=name.canonical, atari=protocol)

    def get_training_env_count(self, config: C) -> int:
        """Return the number of copies of the environment in training."""
        return 1

    def make_env_factory(self, config: C, step: int = 0, evaluation: bool = False) -> EnvFactory:
        copy_count = self.get_training_env_count(config)
        kwargs = config.env_kwargs
        if evaluation and config.eval_env_kwargs is not None:
            kwargs = config.eval_env_kwargs
            copy_count = len(kwargs) if isinstance(kwargs, list) else 1
        elif evaluation:
            # A worker may have room for no more copies than it has in training.
            max_copies = copy_count if config.workers else MAX_EVALUATION_ENVS
            copy_count = min(config.eval_episodes, max_copies)
        if evaluation and (max_copies := resolve_env_name(config.env).backend.num_envs):
            copy_count = min(copy_count, max_copies)
        if config.behavior_version == 1 and (old_defaults := FORMAT_1_ENV_KWARGS.get(config.env)):
            is_list = isinstance(kwargs, list)
            kwargs = (
                [old_defaults | x for x in kwargs] if is_list else old_defaults | (kwargs or {})
            )
        return EnvFactory(
            env=config.env,
            num_envs=copy_count,
            seed=(config.seed, step),
            evaluation=evaluation,
            atari=config.atari,
            frame_stack=config.frame_stack,
            kwargs=kwargs,
            time_limit=config.time_limit,
            observation_layout=config.observation_layout,
            behavior_version=config.behavior_version,
            wrappers=config.wrappers or (),
        )

    def start_env(
        self, config: C, factory: EnvFactory, check_cancelled: Callable[[], None] = lambda: None
    ) -> HostEnv:
        return factory.make(config.workers, config.simulator_timeout, check_cancelled)

    def _find_preset(self, name: str) -> str:
        return next(x for x in (name, "vector", *self.presets) if x in self.presets)


def check_recipe_class(recipe_class: Any, name: str) -> None:
    """Raise `UserError`, naming the member, unless `recipe_class` is a complete recipe."""
    if not (isinstance(recipe_class, type) and issubclass(recipe_class, Recipe)):
        raise UserError(
            f"{name} must be a subclass of jaxrl.Recipe, such as of jaxrl.ReplayRecipe."
        )
    if inspect.isabstract(recipe_class):
        missing = ", ".join(sorted(recipe_class.__abstractmethods__))
        raise UserError(f"{name} does not implement jaxrl.Recipe: it lacks {missing}.")
    presets = getattr(recipe_class, "presets", None)
    configs = list(presets.values()) if isinstance(presets, Mapping) else []
    if len(set(map(type, configs))) != 1 or not isinstance(configs[0], Config):
        raise UserError(f"{name}.presets must map names to configs of one jaxrl.Config subclass.")
    if "__dataclass_fields__" not in vars(type(configs[0])):
        raise UserError(
            f"{type(configs[0]).__name__} must be decorated with "
            "@dataclass(frozen=True, kw_only=True), or its fields are not settings."
        )
