from pathlib import Path

import pytest

from jaxrl.analysis.external_scores import read_external_curves
from jaxrl.errors import UserError

HEADER = "method,env,seed,steps,score\n"


def read_curves(text, encoding="utf-8"):
    Path("scores.csv").write_text(text, encoding)
    return read_external_curves([Path("scores.csv")])


def test_protocols_separate_curves_and_sample_sizes_do_not():
    sticky, plain = read_curves(
        "method,env,steps,score,protocol,source\n"
        "A,Pong,200,2.5,sticky; n=4,paper\n"
        "A,Pong,100,-1,sticky; n=5,paper\n"
        "A,Pong,100,7,no sticky; n=5,paper\n"
    )
    assert sticky.clauses == ("sticky",)
    assert sticky.steps.tolist() == [100, 200]
    assert sticky.scores.tolist() == [[-1, 2.5]]
    assert plain.scores.tolist() == [[7]]
    assert not plain.has_seeds


def test_seeds_are_interpolated_where_all_of_them_have_scores():
    rows = "A,Pong,0,0,0\nA,Pong,0,400,8\nA,Pong,1,100,5\nA,Pong,1,300,7\nA,Pong,1,300,7\n"
    (curve,) = read_curves(HEADER + rows)
    assert curve.steps.tolist() == [100, 300]
    assert curve.scores.tolist() == [[2, 6], [5, 7]]


def test_spelling_does_not_split_a_method_or_a_curve():
    rows = "DQN,Space Invaders,0,100,1\ndqn.,SPACE_INVADERS,1,100,3\ndqn,Pong,0,100,5\n"
    space_invaders, pong = read_curves(HEADER + rows)
    assert space_invaders.scores.tolist() == [[1], [3]]
    assert pong.method == "DQN"


def test_file_saved_by_spreadsheet_gives_same_scores():
    text = (
        'Results\r\n\r\nScore;Note;Env;Steps;Method\r\n"1.234,5";x;Pong;250.000; 彩虹 \r\n;;;;\r\n'
    )
    (curve,) = read_curves(text, "utf-16")
    assert curve.method == "彩虹"
    assert curve.steps.tolist() == [250_000]
    assert curve.scores.tolist() == [[1234.5]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("method,env,score\nA,Pong,1\n", "no header that names each of method, env, steps, score"),
        (HEADER, "has no scores"),
        (HEADER + "A,Pong,0,100,\n", r"^On line 2 of scores\.csv, score is empty"),
        (HEADER + "A,Pong,0,100,nan\n", "line 2 .* score 'nan' is not a finite number"),
        (HEADER + "A,Pong,0,-5,1\n", "line 2 .* steps '-5' is not a non-negative integer"),
        (HEADER + 'A,Pong,0,100,"5,154"\n', "line 2 .* '5,154' is ambiguous"),
        (HEADER + "A,Pong,0,100,5,154\n", "line 2 .* 6 cells"),
        (HEADER + "A,Pong,0,100,1\nA,Pong,0,100,2\n", "two scores .* line 2 .* line 3"),
        (HEADER + "A,Pong,0,100,1\nA,Pong,,100,2\n", "Only one of line 2 .* has a seed"),
        (HEADER + "A,Pong,0,100,1\nA,Pong,1,200,2\n", "no step count in common"),
    ],
)
def test_invalid_file_is_refused_with_its_line(text, message):
    with pytest.raises(UserError, match=message):
        read_curves(text)
