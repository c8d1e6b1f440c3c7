import json
from pathlib import Path

import numpy as np
import pytest
from helpers import assert_trees_equal

from jaxrl import Game, UserError
from jaxrl.envs.positions import GAME, read_positions


def format_position(*levels, scores=(0,) * 7):
    """Returns a JSON line whose board has these levels of stones, from the top down."""
    cells = "".join(level.ljust(7, "0") for level in levels).rjust(42, "0")
    board = [int(cell) for cell in cells]
    return json.dumps({"board": board, "score": max(scores), "move score": scores})


def read_text_as_positions(text, encoding="utf-8"):
    Path("positions.jsonl").write_bytes(text.encode(encoding))
    return read_positions("positions.jsonl", GAME)


VALID_LINES = [
    format_position("2", "1", "2", "1", "2", "1001", scores=(-99, -3, 0, 5, 2, 5, -1)),
    format_position("0001", "0012201", scores=(-2, -7, -7, -7, -7, -7, -7)),
]


def test_board_is_observed_by_player_to_move():
    own_stones, opponent_stones = np.moveaxis(
        read_text_as_positions("\n".join(VALID_LINES)).timestep.observation["board"][0], -1, 0
    )
    assert np.argwhere(own_stones).tolist() == [[0, 0], [2, 0], [4, 0]]
    assert np.argwhere(opponent_stones).tolist() == [[1, 0], [3, 0], [5, 0], [5, 3]]


def test_move_rates_match_solver_scores():
    positions = read_text_as_positions("\n".join(VALID_LINES))
    assert list(positions.compute_move_rates(np.array([5, 1])).values()) == [0.5, 1]
    assert list(positions.compute_move_rates(np.array([2, 0])).values()) == [0.5, 0.5]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_encoding_and_line_endings_do_not_change_positions(encoding):
    text = "\r\n \r\n".join(["", *VALID_LINES, ""]).replace("move score", "Move_Score")
    assert_trees_equal(
        read_text_as_positions(text, encoding), read_text_as_positions("\n".join(VALID_LINES))
    )


@pytest.mark.parametrize(
    ("invalid_line", "message"),
    [
        (format_position("1", "02"), "above an empty one"),
        (format_position("11"), "has 2 stones"),
        (format_position("3"), "not 0, 1 or 2"),
        (format_position("222", "1111"), "already over"),
        (format_position("1", "2"), "no order of turns"),
        (format_position("1", scores=(-99,) * 7), "full columns"),
        (format_position("1", scores=(0,) * 6), "7 numbers"),
        ('{"move score": []}', '"board"'),
        (VALID_LINES[0][:50], "not one JSON object"),
        ("[1]", "not a JSON object"),
    ],
    ids=range(10),
)
def test_invalid_line_is_refused_with_its_number(invalid_line, message):
    with pytest.raises(UserError, match=f"Line 3 of .*{message}"):
        read_text_as_positions(f"{VALID_LINES[0]}\r\n\r\n{invalid_line}\r\n")


def test_empty_file_missing_file_and_other_game_are_refused():
    with pytest.raises(UserError, match="holds no positions"):
        read_text_as_positions("\n")
    with pytest.raises(UserError, match="No such file"):
        read_positions("absent", GAME)
    with pytest.raises(UserError, match="is for connect_four"):
        read_positions("positions.jsonl", Game("hex"))
