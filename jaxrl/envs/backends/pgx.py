"""The backend for pgx's two-player games of perfect information. One agent plays both sides."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from gymnasium import spaces

from jaxrl.envs.actions import DiscreteActionCodec
from jaxrl.envs.backends.base import Backend, EnvRequest
from jaxrl.errors import UserError
from jaxrl.types import ACTION_MASK, Array, EnvSpec, Symmetries, TimeStep, Tree

type BoardTransform = Callable[[np.ndarray], np.ndarray]


def _transform_board(board: np.ndarray, is_mirrored: bool, quarter_turns: int) -> np.ndarray:
    return np.rot90(np.fliplr(board) if is_mirrored else board, quarter_turns)


def _list_transforms(
    mirrorings: tuple[bool, ...], rotations: tuple[int, ...]
) -> tuple[BoardTransform, ...]:
    return tuple(
        partial(_transform_board, is_mirrored=is_mirrored, quarter_turns=quarter_turns)
        for is_mirrored in mirrorings
        for quarter_turns in rotations
    )


_SQUARE_SYMMETRIES = _list_transforms(mirrorings=(False, True), rotations=(0, 1, 2, 3))
# For each game, the transforms of its board that preserve its rules.
GAMES: dict[str, tuple[BoardTransform, ...]] = {
    "connect_four": _list_transforms(mirrorings=(False, True), rotations=(0,)),
    "hex": _list_transforms(mirrorings=(False,), rotations=(0, 2)),
    "tic_tac_toe": _SQUARE_SYMMETRIES,
    "othello": _SQUARE_SYMMETRIES,
    "go_9x9": _SQUARE_SYMMETRIES,
    "go_19x19": _SQUARE_SYMMETRIES,
    "animal_shogi": (),
    "gardner_chess": (),
    "chess": (),
    "shogi": (),
}


@dataclass(frozen=True)
class Game:
    """The rules of a game, applied to one unbatched position at a time.

    A position is a `TimeStep` that holds its `state`, and is observed by the player to move. Its
    reward is for the player who has just moved, and a discount of -1 means that the turn passed.

    Attributes:
        name: A key of `GAMES`.
    """

    name: str

    def init_position(self) -> TimeStep:
        """Returns the position before the first move."""
        state = _get_pgx_env(self.name).init(jax.random.key(0))  # the key only numbers the players
        return TimeStep(
            observation=_get_observation(state),
            reward=jnp.float32(0),
            discount=jnp.float32(1),
            first=jnp.bool(True),
            last=jnp.bool(False),
            episode_return=jnp.float32(0),
            episode_length=jnp.int32(0),
            state=state,
        )

    def apply_move(self, state: Any, action: Array) -> TimeStep:
        """Returns the position after a move. A finished game stays as it is, with no reward.

        Args:
            state: The `state` of a position.
            action: The scalar index of the move.

        Returns:
            The next position. Its `episode_return` is the first player's.
        """
        next_state = _get_pgx_env(self.name).step(state, action)
        first_player = self.init_position().state.current_player
        turn_sign = jnp.where(next_state.current_player == state.current_player, 1.0, -1.0)
        return TimeStep(
            observation=_get_observation(next_state),
            reward=next_state.rewards[state.current_player],
            discount=jnp.where(next_state.terminated, jnp.float32(0), turn_sign),
            first=jnp.bool(False),
            last=next_state.terminated | next_state.truncated,
            episode_return=next_state.rewards[first_player],
            episode_length=next_state._step_count,
            state=next_state,
        )

    # A game serves as a search's model. Equal games share compiled code; bound methods would not.
    __call__ = apply_move

    def get_symmetries(self) -> Symmetries | None:
        """Returns the board's symmetries, or None if the game has none."""
        if not GAMES[self.name]:
            return None
        observation = jax.eval_shape(self.init_position).observation
        height, width, _ = observation["board"].shape
        (num_actions,) = observation[ACTION_MASK].shape
        cell_indices = np.arange(height * width).reshape(height, width)
        cells = np.array([transform(cell_indices).ravel() for transform in GAMES[self.name]])
        # An action is a column or a cell. Any further action, such as a pass, maps to itself.
        board_action_count = width if num_actions == width else height * width
        actions = np.tile(np.arange(num_actions), (len(cells), 1))
        actions[:, :board_action_count] = cells[:, :board_action_count]
        return Symmetries(cells, actions)


class GameEnv(struct.PyTreeNode):
    """A `JaxEnvironment` of N simultaneous games.

    Attributes:
        game: The rules.
        num_envs: N.
        random_opponent: Whether the agent plays one side, chosen at random, against random moves.
            Rewards and returns are then the agent's.
    """

    game: Game = struct.field(pytree_node=False)
    num_envs: int = struct.field(pytree_node=False, default=1)
    random_opponent: bool = struct.field(pytree_node=False, default=False)

    @property
    def spec(self) -> EnvSpec:
        """The observations and actions of one game."""
        frame = jax.eval_shape(self.game.init_position).observation
        return EnvSpec(frame, frame[ACTION_MASK].shape[0])

    @property
    def observation_space(self) -> spaces.Space:
        """The space of a board and its legal moves."""
        return spaces.Dict(
            {
                name: spaces.Box(0, 1, array.shape, array.dtype)
                for name, array in self.spec.frame.items()
            }
        )

    @property
    def action_codec(self) -> DiscreteActionCodec:
        """Validates an agent's actions, which pgx takes as they are."""
        return DiscreteActionCodec(np.asarray(self.spec.num_actions), np.asarray(0))

    def reset(self, key: jax.Array) -> tuple[None, TimeStep]:
        """Returns no separate state, since each position holds its own, and the first positions."""
        return None, jax.vmap(self._reset_game)(jax.random.split(key, self.num_envs))

    def step(
        self, key: jax.Array, state: None, timestep: TimeStep, action: Array
    ) -> tuple[None, TimeStep]:
        """Returns no separate state, and the positions that follow the moves `[N]`."""
        keys = jax.random.split(key, self.num_envs)
        return None, jax.vmap(self._step_game)(keys, timestep, action)

    def _reset_game(self, key: jax.Array) -> TimeStep:
        position = self.game.init_position()
        if not self.random_opponent:
            return position
        side_key, move_key = jax.random.split(key)
        opening = self._apply_random_move(move_key, position)
        after_opening = position._replace(observation=opening.observation, state=opening.state)
        return _select_position(jax.random.bernoulli(side_key), after_opening, position)

    def _step_game(self, key: jax.Array, previous: TimeStep, action: Array) -> TimeStep:
        position = self.game.apply_move(previous.state, action)
        if self.random_opponent:
            reply = self._apply_random_move(key, position)
            reward = position.reward - reply.reward
            position = reply._replace(
                reward=reward,
                discount=jnp.abs(reply.discount),
                episode_return=reward,
                episode_length=previous.episode_length + 1,
            )
        return _select_position(previous.last, self._reset_game(key), position)

    def _apply_random_move(self, key: jax.Array, position: TimeStep) -> TimeStep:
        action = jax.random.categorical(key, jnp.log(position.observation[ACTION_MASK]))
        return self.game.apply_move(position.state, action)


def list_game_ids() -> list[str]:
    """Returns the names of the supported games."""
    return list(GAMES)


def make_game_env(request: EnvRequest) -> GameEnv:
    """Builds self-play games, or games against a random opponent for evaluation."""
    is_set = {
        "--env-kwargs": any(request.kwargs),
        "--time-limit": request.time_limit is not None,
        "--frame-stack": request.frame_stack != 1,
        "--observation-layout": request.observation_layout != "auto",
    }
    if request.behavior_version >= 2 and any(is_set.values()):
        flags = " or ".join(flag for flag in is_set if is_set[flag])
        raise UserError(f"A two-player game has fixed rules, and does not take {flags}.")
    return GameEnv(Game(request.env_id), len(request.seeds), random_opponent=request.evaluation)


@cache
def _get_pgx_env(name: str) -> Any:
    with jax.ensure_compile_time_eval():  # pgx's modules create arrays when they are imported
        import pgx

        return pgx.make(name)  # ty: ignore[invalid-argument-type]


def _get_observation(state: Any) -> Tree:
    return {"board": state.observation, ACTION_MASK: state.legal_action_mask}


def _select_position(condition: Array, on_true: TimeStep, on_false: TimeStep) -> TimeStep:
    return jax.tree.map(partial(jnp.where, condition), on_true, on_false)


PGX = Backend("pgx", list_game_ids, make_game_env, is_jax_native=True, is_two_player=True)
