"""A trained policy that acts in the caller's own loop."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpy.typing as npt
from gymnasium import spaces
from gymnasium.vector.utils import create_empty_array

from jaxrl.algorithms.agent_builder import AgentFunction
from jaxrl.algorithms.builders import make_run_key
from jaxrl.api.load import PathLike, load_agent, load_config, probe_env_spec
from jaxrl.api.policy_inputs import InputEncoder, assemble_frame, convert_mask_batch
from jaxrl.config.base import Config
from jaxrl.config.fields import Fraction, get_values
from jaxrl.config.groups import DeviceKind
from jaxrl.config.validation import validate_value
from jaxrl.datasets.minari_format import make_frame_space
from jaxrl.envs.actions import make_action_codec
from jaxrl.envs.batched import check_finite
from jaxrl.envs.masks import find_mask
from jaxrl.envs.names import EnvLike
from jaxrl.errors import UserError
from jaxrl.ops.frame_stacking import init_history
from jaxrl.protocols import Agent
from jaxrl.runner.collect import ActorState, act
from jaxrl.runner.compilation_cache import enable_compilation_cache
from jaxrl.runner.devices import find_devices
from jaxrl.storage.env_spec import read_env_spec
from jaxrl.storage.run_record import read_run_record
from jaxrl.types import EnvSpec, TimeStep, Tree, split_mask


class TrainedPolicy:
    """Maps an environment's own observations to its own actions. `load_policy` returns one.

    It keeps each environment's frame stack and memory from one call of `predict` to the next.

    Attributes:
        step: The training step of its weights.
        observation_space: The space of one observation.
        action_space: The space of one action.
    """

    def __init__(
        self, config: Config, spec: EnvSpec, agent: Agent, policy: Tree, step: int, key: jax.Array
    ) -> None:
        assert spec.observation_space is not None
        assert spec.action_space is not None
        settings = get_values(config)
        self.step = step
        self.observation_space: spaces.Space = spec.observation_space
        self.action_space: spaces.Space = spec.action_space
        self._spec = spec
        self._agent = agent
        self._policy = jax.device_put(policy, key.sharding)
        self._key = jax.random.key_data(key)  # a typed key is slow to return from a compiled call
        self._behavior_version = config.behavior_version
        self._encoder = InputEncoder(
            spec,
            settings.get("observation_layout", "auto"),
            config.behavior_version,
            is_atari=getattr(config, "atari", None) is not None,
        )
        self._action_codec = make_action_codec(spec.action_space)
        self._action_template: Tree = create_empty_array(spec.action_space)
        _, mask = split_mask(spec.frame)
        self._has_mask = mask is not None
        self._mask_size = 0 if mask is None else mask.shape[0]
        self._has_state = spec.frame_stack > 1 or bool(jax.tree.leaves(agent.init_memory(1, False)))
        self._select_actions = jax.jit(partial(_select_actions, agent, config.eval_epsilon))
        self._actor: ActorState | None = None
        self._first = np.ones(0, bool)  # [N], whether the next observation starts an episode

    def reset(self, indices: npt.ArrayLike | None = None) -> None:
        """Start new episodes: the next observation is the first that the policy remembers.

        Args:
            indices: The batch elements to reset, as integers or as flags [N]. Default: all.

        Raises:
            UserError: If `indices` does not fit the batch that `predict` last received.
        """
        if indices is None:
            self._first[:] = True
        elif self._actor is not None and np.size(indices):
            try:
                self._first[np.atleast_1d(indices)] = True
            except IndexError as error:
                raise UserError(
                    f"indices must select from a batch of {len(self._first)}, by integers or by "
                    f"flags, unlike {indices!r}."
                ) from error

    def predict(
        self,
        observation: Any,
        info: Mapping[str, Any] | None = None,
        *,
        action_mask: Any = None,
        reward: npt.ArrayLike = 0.0,
    ) -> Any:
        """Choose the action that answers an observation.

        Args:
            observation: As the environment returns it; or a batch, with a leading axis on each
                array. An Atari policy also takes the screens of Gymnasium's ALE.
            info: The `info` that came with it. Only its action mask is read.
            action_mask: The legal actions, if neither `observation` nor `info` holds them.
            reward: The reward that came with it, for an agent whose actions depend on that.

        Returns:
            An element of `action_space`, or a batch of them as a vector environment takes it.

        Raises:
            UserError: If an argument does not fit the environment's spaces, or a mask is missing.
            NonFiniteError: If the observation holds a NaN or an infinity.
        """
        features, mask, batch_shape = self._encoder(observation)
        batch_size = batch_shape[0] if batch_shape else 1
        actor, first = self._get_state(batch_size)
        if mask is None:
            mask = self._read_separate_mask(info, action_mask, batch_shape, first)
        frame = assemble_frame(self._spec.frame, features, self._check_mask(mask, batch_shape))
        rewards = _convert_rewards(reward, batch_size)
        check_finite(frame, rewards, np.arange(batch_size))
        if self._spec.clipped_rewards:
            rewards = rewards.clip(-1, 1)

        self._actor, action = self._select_actions(self._policy, actor, frame, rewards, first)
        self._first = np.zeros(batch_size, bool)
        return self._decode_actions(np.asarray(action), is_batch=bool(batch_shape))

    def _get_state(self, batch_size: int) -> tuple[ActorState, np.ndarray]:
        """Return the actor's state and the `first` flags [N], which are new if N has changed."""
        if self._actor is not None and batch_size == len(self._first):
            return self._actor, self._first
        if self._has_state and not self._first.all():
            raise UserError(
                f"The batch size changed from {len(self._first)} to {batch_size}, but this policy "
                "has a frame stack or a memory for each batch element. Call reset() first."
            )
        actor = ActorState(
            key=self._key if self._actor is None else self._actor.key,
            history=init_history(self._spec, batch_size),
            memory=self._agent.init_memory(batch_size, False),
        )
        return jax.device_put(actor, self._key.sharding), np.ones(batch_size, bool)

    def _read_separate_mask(
        self,
        info: Mapping[str, Any] | None,
        mask: Any,
        batch_shape: tuple[int, ...],
        first: np.ndarray,
    ) -> np.ndarray | None:
        """As in training, a step's `info` without a mask allows every action. A reset's has one."""
        if info is not None and not isinstance(info, Mapping):
            raise UserError(f"info must be a dict or None, not {info!r:.200}.")
        if mask is None and info is not None:
            mask = find_mask(info, self._behavior_version)
            if mask is None and self._has_mask and not first.any():
                return np.ones((len(first), self._mask_size), bool)
            if mask is not None and self._has_mask and batch_shape:
                mask = _fill_absent_masks(mask, info, self._mask_size)
        return None if mask is None else convert_mask_batch(mask, batch_shape)

    def _check_mask(
        self, mask: np.ndarray | None, batch_shape: tuple[int, ...]
    ) -> np.ndarray | None:
        """Return the mask [N, A] if the policy reads one."""
        if not self._has_mask:
            if mask is not None and not mask.all():
                raise UserError("This policy was trained without an action mask, but got one.")
            return None
        if mask is None:
            raise UserError(
                "This policy was trained with an action mask. Call predict(observation, info) if "
                "info holds it, or else predict(observation, action_mask=...)."
            )
        # A vector environment returns final observations too, which may have no legal action.
        self._action_codec.check_mask(mask, last=np.full(len(mask), bool(batch_shape)))
        return mask

    def _decode_actions(self, action: np.ndarray, is_batch: bool) -> Any:
        def convert_leaf(batch: np.ndarray, template: np.ndarray) -> Any:
            batch = batch.astype(template.dtype)
            if is_batch:
                return batch
            is_discrete = batch.ndim == 1 and batch.dtype.kind in "iu"
            return batch.item() if is_discrete else batch[0, ...]

        self._action_codec.check_action(action, len(action))
        return jax.tree.map(convert_leaf, self._action_codec.decode(action), self._action_template)


def load_policy(
    run_dir: PathLike,
    checkpoint: str | int = "latest",
    *,
    epsilon: float = 0.0,
    seed: int | None = None,
    env: EnvLike | None = None,
    device: DeviceKind = "auto",
    agent: AgentFunction | None = None,
    trust_code: bool = False,
) -> TrainedPolicy:
    """Load a run's policy, to act in a loop of your own.

    The run's environment is neither imported nor built if config.json records its spaces.

    Args:
        run_dir: The run directory.
        checkpoint: `latest`, `best` by evaluation, or a step.
        epsilon: Exploration, as `--eval-epsilon`. With 0, the actions are deterministic.
        seed: Seeds that exploration. Default: the run's.
        env: Another environment with the same spaces, to build once and read them from.
        device: The kind of device to act on.
        agent: The function that built the run's agent, if that cannot be imported by name.
        trust_code: Import the modules that the run names, though you did not train it here.
    """
    enable_compilation_cache()
    run_dir = Path(run_dir).expanduser()
    read_run_record(run_dir)  # it names the cause if this is not a run directory
    spec = read_env_spec(run_dir) if env is None else None
    overrides = {
        "eval_epsilon": validate_value("epsilon", epsilon, Fraction),
        "eval_episodes": 0 if spec else 1,
        "seed": seed,
        "env": env,
        "device": device,
    }
    config = load_config(run_dir, overrides, agent, trust_code, needs_env=spec is None)
    target_device = find_devices(config.device)[0]
    with jax.default_device(target_device):
        spec = spec or _add_frame_spaces(probe_env_spec(run_dir, config))
        loaded_agent, policy, step = load_agent(run_dir, config, checkpoint, agent, spec)
        key = jax.device_put(make_run_key(config, step), target_device)
        return TrainedPolicy(config, spec, loaded_agent, policy, step, key)


def _add_frame_spaces(spec: EnvSpec) -> EnvSpec:
    """Where no spaces are declared, as in a board game, they are those of the agent's arrays."""
    if spec.observation_space is not None:
        return spec
    action_space = spaces.Discrete(spec.num_actions)
    if spec.action_bounds:
        low, high = np.array(spec.action_bounds, np.float32)
        action_space = spaces.Box(low, high)
    elif spec.action_parts:
        action_space = spaces.MultiDiscrete(list(spec.action_parts))
    return replace(spec, observation_space=make_frame_space(spec.frame), action_space=action_space)


def _select_actions(
    agent: Agent,
    explore: float,
    policy: Tree,
    actor: ActorState,
    frame: Tree,
    reward: jax.Array,
    first: jax.Array,
) -> tuple[ActorState, jax.Array]:
    """Build the timestep in the compiled call, where its constant fields cost no transfer."""
    timestep = TimeStep(
        observation=frame,
        reward=jnp.where(first, 0.0, reward),
        discount=jnp.ones_like(reward),
        first=first,
        last=jnp.zeros_like(first),
        episode_return=jnp.zeros_like(reward),
        episode_length=jnp.zeros(len(first), jnp.int32),
    )
    key = jax.random.wrap_key_data(actor.key)
    next_actor, action, _ = act(agent, policy, actor._replace(key=key), timestep, explore, False)
    # Splitting the key takes as long as a small network. Only exploration needs evaluation's keys.
    next_key = jax.random.key_data(next_actor.key) if explore else actor.key + 1
    return next_actor._replace(key=next_key), action


def _convert_rewards(reward: npt.ArrayLike, batch_size: int) -> np.ndarray:
    rewards = np.ravel(reward)
    if rewards.dtype.kind not in "biuf" or len(rewards) not in (1, batch_size):
        raise UserError(f"reward must be one number, or {batch_size} of them, not {reward!r:.200}.")
    return np.full(batch_size, rewards, np.float32)


def _fill_absent_masks(masks: Any, info: Mapping[str, Any], action_count: int) -> Any:
    """A vector environment's `info` flags the elements that have an entry, under `_NAME`."""
    name = next(name for name, value in info.items() if value is masks)
    is_present = info.get(f"_{name}")
    if is_present is None or np.all(is_present):
        return masks
    pairs = zip(masks, is_present, strict=True)
    return [mask if has_mask else np.ones(action_count, bool) for mask, has_mask in pairs]
