import csv
import itertools
import json
from pathlib import Path

import pytest
from fake_runs import write_run

import jaxrl
from jaxrl.cli import main


def read_table(name):
    with Path("page", name).open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


def disable_figures(monkeypatch):
    monkeypatch.setattr("jaxrl.analysis.report.render_figures", lambda _: [])


def test_page_is_self_contained_and_names_are_escaped(capsys, monkeypatch):
    scores = {"=1+1 <script>é": 14.6, r"_50% $x^$ & \input{x}": -20.7}
    for name, seed in itertools.product(scores, range(2)):
        write_run(f"runs/{name}/{seed}", scores[name], seed=seed)
    assert main(["report", "runs", "--out", "page"]) == 0
    assert "4 runs" in capsys.readouterr().out

    page = Path("page/index.html").read_text("utf-8")
    assert "<script" not in page
    assert "=1+1 &lt;script&gt;é" in page
    assert "at 3,000 agent steps" in page
    assert "unicode-range: U+E9 " in page
    assert page.count('src="data:') == page.count("src=") == 5
    assert "href" not in page
    latex = Path("page/table.tex").read_text("utf-8")
    assert r"\_50\% \$x\textasciicircum{}\$ \& \textbackslash{}input\{x\}" in latex
    normalized_scores = [float(row["normalized_score"]) for row in read_table("scores.csv")]
    assert normalized_scores == pytest.approx([1, 1, 0, 0])
    (improvement,) = read_table("improvement.csv")
    assert improvement["method"] == "'=1+1 <script>é: rainbow"
    assert improvement["probability"] == "1"
    assert [path.read_bytes()[:4] for path in Path("page").glob("*.pdf")] == [b"%PDF"] * 5
    assert [path.read_bytes()[:4] for path in Path("page").glob("*.png")] == [b"\x89PNG"] * 5

    disable_figures(monkeypatch)
    jaxrl.report("runs", out="page")
    assert not list(Path("page").glob("*.p*"))


def test_report_accepts_run_or_parent_directory(monkeypatch):
    disable_figures(monkeypatch)
    write_run("runs/0")
    expected = {"page": "page/index.html", "runs": 1, "notes": []}
    assert jaxrl.report("runs", out="page") == expected
    assert jaxrl.report(Path("runs/0"), out="page") == expected


def test_report_declares_no_winner_between_different_tasks(monkeypatch):
    disable_figures(monkeypatch)
    write_run("runs/dqn", env="CartPole-v1", algorithm="dqn", steps=8000, returns=[150] * 80)
    write_run("runs/rainbow", env="CartPole-v1", steps=500, time_limit=5, returns=[5] * 5)
    result = jaxrl.report("runs", out="page")
    assert read_table("improvement.csv") == []
    tasks = [row["env"] for row in read_table("scores.csv")]
    assert tasks == ["CartPole-v1", "CartPole-v1 time_limit=5"]
    assert any("different tasks" in note for note in result["notes"])


def test_algorithm_of_user_is_reported_without_importing_it(monkeypatch):
    disable_figures(monkeypatch)
    monkeypatch.syspath_prepend(Path.cwd())
    Path("user_recipe.py").write_text("raise AssertionError('imported')")
    for bonus, seed in itertools.product((0.5, 2), range(2)):
        directory = Path(f"runs/{bonus}-{seed}")
        write_run(directory)
        record = json.loads((directory / "config.json").read_text())
        record["algorithm"] = "user_recipe:Recipe"
        record["config"] = {"env": "user_recipe:Env", "steps": 3000, "seed": seed, "bonus": bonus}
        (directory / "config.json").write_text(json.dumps(record))
    assert jaxrl.report("runs", out="page")["notes"] == []
    methods = [row["method"] for row in read_table("scores.csv")]
    assert methods == ["user_recipe:Recipe bonus=0.5"] * 2 + ["user_recipe:Recipe bonus=2"] * 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"out": "runs"}, r"table\.tex is not from a report"),
        ({"out": "runs/table.tex"}, r"Cannot write runs/table\.tex"),
        ({"out": "page", "score": "evaluation"}, "no evaluation episodes"),
        ({"out": "page", "score": "best"}, "--score must be training or evaluation, not 'best'"),
        ({"out": "page", "seed": -1}, "--seed must be at least 0, not -1"),
    ],
)
def test_invalid_arguments_raise_user_error(arguments, message, monkeypatch):
    disable_figures(monkeypatch)
    write_run("runs/0")
    Path("runs/table.tex").write_text("the user's table")
    with pytest.raises(jaxrl.UserError, match=message):
        jaxrl.report("runs", **arguments)
    assert Path("runs/table.tex").read_text() == "the user's table"
