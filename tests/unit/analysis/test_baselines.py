import csv
from pathlib import Path

import pytest
from fake_runs import edit_config, write_run

import jaxrl
from jaxrl.analysis import figures


@pytest.fixture
def comparisons(monkeypatch):
    """Collects the comparisons of a report, in place of rendering them."""
    collected = []
    monkeypatch.setattr(
        "jaxrl.analysis.report.render_figures", lambda item: collected.append(item) or []
    )
    return collected


def report_with_scores(*rows, **arguments):
    with Path("scores.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([("method", "env", "seed", "steps", "score", "protocol"), *rows])
    return jaxrl.report("runs", "scores.csv", out="page", **arguments)


@pytest.mark.parametrize(
    ("run_settings", "env", "protocol", "expected"),
    [
        ({}, "Pong", "no sticky; life loss terminal; final training return; n=3", "A"),
        ({}, "Pong", "sticky 0.25; n=5", "A [sticky 0.25]"),
        ({"sticky_actions": 0.25}, "pong", "Sticky", "A"),
        ({}, "Pong", "no sticky; no life signal; evaluation", "A [no life signal; evaluation]"),
        ({}, "Pong", "", "A [sticky actions not stated]"),
        ({}, "PongNoFrameskip-v4", "", "A"),
        ({}, "ALE/Pong-v5", "", "A [ALE/Pong-v5]"),
        ({}, "Pong", "sticky_actions=0; noop_max=0; human starts", "A [noop_max=0; human starts]"),
        ({"max_game_steps": 60}, "Pong", "no sticky", "A [without max_game_steps=60]"),
        ({"env": "Acrobot-v1"}, "Acrobot", "Gym v1", "A"),
        ({"env": "Acrobot-v1"}, "Acrobot", "Gym v0", "A [Gym v0]"),
        ({"env": "Acrobot-v1"}, "Acrobot", "", "A [version not stated]"),
        ({"env": "Acrobot-v1"}, "Acrobot-v0", "", "A [Acrobot-v0]"),
        ({"env": "Acrobot-v1"}, "gymnasium:Acrobot-v1", "", "A"),
        ({"env": "Acrobot-v1"}, "mine:Acrobot-v1", "", "A [mine:Acrobot-v1]"),
        ({"env": "Acrobot-v1", "time_limit": 5}, "Acrobot-v1", "", "A [without time_limit=5]"),
        ({"env": "Acrobot-v1", "time_limit": 5}, "Acrobot-v1", "time_limit=5", "A"),
    ],
)
def test_differing_protocol_is_labeled_and_never_ranked(
    run_settings, env, protocol, expected, comparisons
):
    write_run("runs/0", **run_settings)
    notes = report_with_scores(("A", env, 0, 3000, 5, protocol))["notes"]
    (comparison,) = comparisons
    assert [baseline.label for baseline in comparison.baselines] == [expected]
    assert len(comparison.improvements) == (1 if expected == "A" else 0)
    assert any(expected in note for note in notes) == (expected != "A")
    assert expected in Path("page/index.html").read_text("utf-8")


def test_only_seeds_with_same_steps_on_every_task_are_ranked(comparisons):
    for env in ("CartPole-v1", "Acrobot-v1"):
        write_run(f"runs/{env}", 20, env)
    rows = [("one task", "CartPole-v1", 0, 3000, 99, ""), ("seeds", "Taxi-v4", 0, 3000, 1, "")]
    for env in ("CartPole-v1", "Acrobot-v1"):
        rows += [("seeds", env, 0, 2990, 10, ""), ("seeds", env, 1, 3010, 50, "")]
        rows += [("mean", env, "", 3000, 99, ""), ("later", env, 0, 6000, 99, "")]
    notes = report_with_scores(*rows)["notes"]
    (comparison,) = comparisons
    means = {method: estimate.value for method, estimate in comparison.aggregates["Mean"].items()}
    assert means == {"rainbow": 0.25, "seeds": 0.5}
    assert len(comparison.baselines) == 7
    assert notes == ["External scores are left out where no run has the environment: Taxi-v4."]


def test_external_scores_are_drawn_at_their_steps(comparisons):
    write_run("runs/0", 7)
    report_with_scores(("A", "Pong", "", 1000, -3, "sticky"), ("A", "Pong", "", 90000, 4, "sticky"))
    figure = figures._plot_curves(comparisons[0], "steps")
    (axes,) = figure.axes
    assert axes.lines[1].get_xydata().tolist() == [[1000, -3], [90000, 4]]
    assert axes.get_xscale() == "log"
    assert [text.get_text() for text in figure.legends[0].texts] == [" rainbow", " A [sticky]"]
    assert r"Pong & A [sticky] & 1,000 & -3.000 & sticky" in Path("page/external.tex").read_text()


def test_curves_never_share_a_label(comparisons):
    write_run("runs/0")
    protocols = ("no sticky; training", "no sticky; life loss terminal")
    report_with_scores(*(("rainbow", "Pong", 0, 3000, 5, protocol) for protocol in protocols))
    assert [baseline.label for baseline in comparisons[0].baselines] == [
        f"rainbow (external) [Pong; {protocol}]" for protocol in protocols
    ]


def test_methods_of_runs_and_of_files_are_renamed(comparisons):
    write_run("runs/0")
    write_run("runs/1", seed=1)
    edit_config("runs/1", "dqn")
    rename = {"dqn": "rainbow", "rainbow": "Ours", "A": "Theirs"}
    notes = report_with_scores(("A", "Pong", 0, 3000, 5, "no sticky"), rename=rename)["notes"]
    assert {run.seed: run.method for run in comparisons[0].runs} == {0: "Ours", 1: "rainbow"}
    assert comparisons[0].ranked_methods == ["Ours", "rainbow", "Theirs"]
    assert "Ours on Pong is missing seed 1." in notes


@pytest.mark.parametrize(
    ("rename", "message"),
    [
        ({"rainbo": "Ours"}, "no method 'rainbo'. The methods are 'rainbow', 'A'"),
        ({"rainbow": " "}, "needs a new name"),
        ({"rainbow": "A"}, "would pool 'rainbow' and 'A'"),
    ],
)
def test_invalid_renaming_is_refused_before_writing(rename, message):
    write_run("runs/0")
    with pytest.raises(jaxrl.UserError, match=message):
        report_with_scores(("A", "Pong", 0, 3000, 5, ""), rename=rename)
    assert not Path("page").exists()
