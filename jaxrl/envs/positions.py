"""Connect Four positions with a solver's scores, for measuring the quality of an agent's moves."""

import contextlib
import io
import json
import re
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.envs.backends.pgx import Game
from jaxrl.errors import UserError
from jaxrl.types import Array, TimeStep

GAME = Game("connect_four")
HEIGHT = 6
WIDTH = 7
ILLEGAL_MOVE_SCORE = -99
MAX_FILE_BYTES = 2**25  # about 150,000 positions

_NO_MOVE = -1
# The cell indices [69, 4] of each line that wins the game.
_WINNING_LINES = np.array(
    [
        [(y + offset * y_step) * WIDTH + x + offset * x_step for offset in range(4)]
        for y, x in np.ndindex(HEIGHT, WIDTH)
        for y_step, x_step in ((0, 1), (1, 0), (1, 1), (1, -1))
        if y + 3 * y_step < HEIGHT and 0 <= x + 3 * x_step < WIDTH
    ]
)


class Positions(NamedTuple):
    """N solved positions.

    Attributes:
        timestep: `[N]` each position, as the player to move observes it.
        scores: `[N, 7]` the solver's score for each move.
    """

    timestep: TimeStep
    scores: np.ndarray

    def compute_move_rates(self, action: Array) -> dict[str, float]:
        """Rates one move for each position.

        Args:
            action: `[N]` the chosen columns.

        Returns:
            `perfect_move_rate`, the fraction of moves that have the best score, and
            `good_move_rate`, the fraction whose score has the best score's sign.
        """
        chosen_scores = self.scores[np.arange(len(action)), action]
        best_scores = self.scores.max(axis=1)
        return {
            "perfect_move_rate": float(np.mean(chosen_scores == best_scores)),
            "good_move_rate": float(np.mean(np.sign(chosen_scores) == np.sign(best_scores))),
        }


def read_positions(path: str, game: Game) -> Positions:
    """Reads a JSON Lines file whose objects each have a `board` and a `move score`.

    Args:
        path: The file.
        game: The game that the positions are to measure.

    Raises:
        UserError: If the game is not Connect Four, or the file or one of its lines is invalid.
    """
    if game != GAME:
        raise UserError(f"--positions is for {GAME.name}, and this game is {game.name}.")
    moves = []
    scores = []
    for line_number, line in enumerate(io.StringIO(_read_text(path), newline=None), start=1):
        if not line.strip():
            continue
        try:
            position_moves, position_scores = _parse_position(json.loads(line.rstrip()))
        except json.JSONDecodeError as error:
            raise UserError(
                f"Line {line_number} of {path} is not one JSON object: {error.msg} at column "
                f"{error.colno}."
            ) from None
        except ValueError as error:
            raise UserError(f"Line {line_number} of {path}: {error}.") from None
        moves.append(position_moves)
        scores.append(position_scores)
    if not moves:
        raise UserError(f"{path} holds no positions.")
    return Positions(jax.device_get(_replay_moves(np.array(moves))), np.array(scores))


def _read_text(path: str) -> str:
    try:
        with Path(path).expanduser().open("rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from error
    if len(content) > MAX_FILE_BYTES:
        raise UserError(f"{path} is larger than {MAX_FILE_BYTES // 2**20} MiB. Use a part of it.")
    return content.decode(json.detect_encoding(content), errors="replace")


def _parse_position(record: Any) -> tuple[list[int], np.ndarray]:
    """Returns the moves that lead to a record's board, padded with `_NO_MOVE`, and its scores."""
    if not isinstance(record, dict):
        raise ValueError("it is not a JSON object")
    fields = {_normalize_key(key): value for key, value in record.items()}
    board = _parse_numbers(fields, "board", HEIGHT * WIDTH).reshape(HEIGHT, WIDTH)
    scores = _parse_numbers(fields, "move score", WIDTH)
    _check_board(board)
    is_column_full = board[0] > 0
    if ((scores == ILLEGAL_MOVE_SCORE) != is_column_full).any():
        raise ValueError(
            f'"move score" must be {ILLEGAL_MOVE_SCORE} for the full columns and no others'
        )
    columns = [column[column > 0][::-1].tolist() for column in board.T]
    moves = _find_move_order(columns, visited_heights=set())
    if moves is None:
        raise ValueError("the board is impossible: no order of turns leads to it")
    return moves + [_NO_MOVE] * (board.size - len(moves)), scores


def _normalize_key(key: str) -> str:
    return re.sub(r"[-_ ]", "", key.lower())


def _parse_numbers(fields: dict[str, Any], name: str, count: int) -> np.ndarray:
    with contextlib.suppress(KeyError, TypeError, ValueError, OverflowError):
        numbers = np.array(fields[_normalize_key(name)], float).reshape(count)
        if np.isfinite(numbers).all():
            return numbers
    raise ValueError(f'it needs "{name}", a list of {count} numbers')


def _check_board(board: np.ndarray) -> None:
    if not np.isin(board, (0, 1, 2)).all():
        raise ValueError("a cell of the board is not 0, 1 or 2")
    if ((board[:-1] > 0) & (board[1:] == 0)).any():
        raise ValueError(
            "the board is impossible: an occupied cell is above an empty one (top row first)"
        )
    first_count = np.count_nonzero(board == 1)
    second_count = np.count_nonzero(board == 2)
    if first_count - second_count not in (0, 1):
        raise ValueError(
            f"the board is impossible: player 1 has {first_count} stones, and player 2 has "
            f"{second_count}"
        )
    lines = board.ravel()[_WINNING_LINES]
    has_winner = any((lines == player).all(axis=1).any() for player in (1, 2))
    if has_winner or board.all():
        raise ValueError("the game on the board is already over")


def _find_move_order(
    columns: list[list[float]], visited_heights: set[tuple[int, ...]]
) -> list[int] | None:
    """Finds moves that build `columns`, by a depth-first search that removes stones in turn."""
    heights = tuple(len(column) for column in columns)
    if not any(heights):
        return []
    if heights in visited_heights:
        return None
    visited_heights.add(heights)
    last_player = 1 if sum(heights) % 2 == 1 else 2
    for index in sorted(range(WIDTH), key=lambda index: -heights[index]):
        if columns[index][-1:] != [last_player]:
            continue
        previous_columns = [*columns[:index], columns[index][:-1], *columns[index + 1 :]]
        moves = _find_move_order(previous_columns, visited_heights)
        if moves is not None:
            return [*moves, index]
    return None


@jax.jit
@jax.vmap
def _replay_moves(moves: jax.Array) -> TimeStep:
    def apply_move(turn: jax.Array, position: TimeStep) -> TimeStep:
        return GAME.apply_move(position.state, moves[turn])

    return jax.lax.fori_loop(0, jnp.sum(moves != _NO_MOVE), apply_move, GAME.init_position())
