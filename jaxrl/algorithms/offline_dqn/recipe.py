"""The recipe of offline DQN."""

import contextlib
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import jax

from jaxrl.agents.dqn import DQN
from jaxrl.algorithms import builders
from jaxrl.algorithms.dqn.recipe import build_dqn, check_same_atoms
from jaxrl.algorithms.offline_dqn import dataset_env
from jaxrl.algorithms.offline_dqn.config import OfflineDQNConfig
from jaxrl.algorithms.offline_dqn.presets import PRESETS
from jaxrl.algorithms.recipe import EnvRecipe
from jaxrl.buffers.replay import Replay
from jaxrl.config.validation import validate_settings
from jaxrl.datasets.dataset import Dataset, StoredDataset
from jaxrl.datasets.encoding import EnvMismatchError, TargetEnv, encode_dataset
from jaxrl.datasets.loading import open_stored_dataset
from jaxrl.envs.factory import ATARI_FRAME_STACK
from jaxrl.errors import UserError
from jaxrl.ops.losses import Conservative
from jaxrl.protocols import Buffer
from jaxrl.runner.components import RunComponents
from jaxrl.runner.drivers.offline import PADDING_TIMESTEPS, OfflineDriver, fill_replay
from jaxrl.runner.memory import select_replay_devices
from jaxrl.storage.run_record import read_run_record
from jaxrl.types import EnvSpec, Tree
from jaxrl.workers.pool import log_warning


class OfflineDQNRecipe(EnvRecipe[OfflineDQNConfig]):
    """DQN with CQL's penalty (Kumar et al. 2020), on a replay that holds a whole dataset."""

    presets = PRESETS["offline_dqn"]

    def select_preset(self, overrides: Mapping[str, Any]) -> str:
        _, dataset = self._apply_overrides(self.presets["fast"], overrides)
        return self.select_preset_for_spec(dataset.get_spec(frame_stack=1, clip_rewards=False))

    def resolve_config(
        self, config: OfflineDQNConfig, overrides: Mapping[str, Any]
    ) -> OfflineDQNConfig:
        config = builders.adapt_target_period(config, overrides)
        config, dataset = self._apply_overrides(config, overrides)
        if config.eval_episodes and not config.env:
            message = dataset_env.describe_missing_env(dataset.stored)
            if any(name.startswith("eval_") for name in overrides):
                raise UserError(message)
            log_warning(message)
            config = replace(config, eval_episodes=0)
        spare_timesteps = PADDING_TIMESTEPS + config.n_step + (config.frame_stack or 1)
        return replace(
            config,
            replay_capacity=dataset.timestep_count + spare_timesteps,
            dataset_checksum=dataset.compute_checksum(),
        )

    def select_env(self, config: OfflineDQNConfig, env: str) -> OfflineDQNConfig:
        return super().select_env(config, env) if env else replace(config, atari=None)

    def open_training_env(
        self,
        config: OfflineDQNConfig,
        step: int,
        resources: contextlib.ExitStack,
        check_cancelled: Callable[[], None],
    ) -> tuple[EnvSpec, None]:
        dataset = self._open_dataset(config)
        return dataset.get_spec(config.frame_stack or 1, _clips_rewards(config)), None

    def build_agent(self, config: OfflineDQNConfig, spec: EnvSpec) -> DQN:
        agent = build_dqn(config, spec)
        loss = Conservative(agent.loss, config.cql_weight) if config.cql_weight else agent.loss
        return agent.replace(loss=loss, steps_per_update=1.0, epsilon=0.0)

    def build_buffer(self, config: OfflineDQNConfig, spec: EnvSpec) -> Replay:
        return builders.build_replay(config, spec, config.replay_capacity, num_streams=1)

    def select_buffer_devices(
        self,
        config: OfflineDQNConfig,
        buffer: Buffer,
        spec: EnvSpec,
        extras: Tree,
        devices: list[jax.Device],
    ) -> list[jax.Device]:
        return select_replay_devices(buffer, spec, extras, devices, config.replay_device)

    def build_driver(self, config: OfflineDQNConfig, components: RunComponents) -> OfflineDriver:
        def fill_buffer() -> None:
            episodes = self._open_dataset(config).iterate_experience(_clips_rewards(config))
            fill_replay(components.learner, episodes, components.check_cancelled)

        if not components.start_step:  # a checkpoint holds the filled replay
            # Filling validates every episode, so it comes before the run writes its first file.
            fill_buffer()
        return OfflineDriver(components.learner, fill_buffer)

    def check_initial_policy(
        self, config: OfflineDQNConfig, source_settings: Mapping[str, Any]
    ) -> None:
        check_same_atoms(config, source_settings)

    def _apply_overrides(
        self, preset: OfflineDQNConfig, overrides: Mapping[str, Any]
    ) -> tuple[OfflineDQNConfig, Dataset]:
        """Return the config with the dataset's environment, and the dataset encoded for it."""
        stored = open_stored_dataset(overrides["dataset"])
        env = dataset_env.choose_env(stored, overrides.get("env", ""))
        if resumed_settings := _read_version_1_settings(overrides.get("run_dir")):
            # Version 1 recognised fewer environments, and converted nothing to fit them.
            env = env if resumed_settings["env"] else overrides.get("env", "")
            config = replace(self._apply_env(preset, stored, env, overrides), behavior_version=1)
            return config, self._open_dataset(config)
        config = self._apply_env(preset, stored, env, overrides)
        if config.atari and not config.frame_stack:
            config = replace(config, frame_stack=ATARI_FRAME_STACK)
        try:
            return config, self._open_dataset(config)
        except UserError as error:
            # A recorded environment may also need a package that is not installed.
            is_optional = isinstance(error, EnvMismatchError) or not overrides.get("env")
            if config.eval_episodes or not env or not is_optional:
                raise
        # The run must not name an environment that `jaxrl evaluate` would get wrong.
        config = self._apply_env(preset, stored, "", overrides)
        return config, self._open_dataset(config)

    def _apply_env(
        self,
        preset: OfflineDQNConfig,
        stored: StoredDataset,
        env: str,
        overrides: Mapping[str, Any],
    ) -> OfflineDQNConfig:
        recorded = validate_settings(type(preset), dataset_env.get_env_settings(stored, env))
        return super().resolve_config(preset, {**recorded, **overrides, "env": env})

    def _open_dataset(self, config: OfflineDQNConfig) -> Dataset:
        """Return the dataset, encoded like the run's environment even if that is not evaluated."""
        stored = open_stored_dataset(config.dataset)
        target = None
        if config.env and config.behavior_version > 1:
            if not config.wrappers:
                dataset_env.check_wrappers(stored, config.env)
            env = self.probe_env(replace(config, eval_episodes=1), evaluation=True)
            is_atari = config.atari is not None
            target = TargetEnv(config.env, env.observation_space, env.spec, is_atari)
        return encode_dataset(stored, target, config.observation_layout, config.behavior_version)


def _clips_rewards(config: OfflineDQNConfig) -> bool:
    return config.atari is not None and config.atari.clip_rewards


def _read_version_1_settings(run_dir: str | None) -> dict[str, Any] | None:
    """Return the settings of the run in `run_dir`, if it has `behavior_version` 1."""
    if run_dir and Path(run_dir, "config.json").expanduser().is_file():
        settings = read_run_record(Path(run_dir).expanduser()).settings
        if settings.get("behavior_version") == 1:
            return settings
    return None
