"""The examples and commands of the docs and of the last release work, and the docs are current."""

import ast
import re
import runpy
import shlex
from functools import partial
from pathlib import Path
from unittest import mock

import pytest
from helpers import assert_trees_equal, read_scalars, run_script, train

import jaxrl
from jaxrl import cli
from jaxrl.algorithms.registry import ALGORITHMS
from jaxrl.cli.parser import parse_command

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
EXAMPLE_PAGES = [
    *(page for page in PAGES if page.name != "adding-an-algorithm.md"),  # see test_custom_recipe.py
    ROOT / "tests" / "fixtures" / "released_examples.md",
]
GENERATORS = sorted(ROOT.glob("scripts/generate_*.py"))


def read_code_blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


def list_python_examples():
    """Return each example once. Two that differ only in comments or layout are the same."""
    examples = {}
    for page in EXAMPLE_PAGES:
        for index, source in enumerate(read_code_blocks(page, "python")):
            example = pytest.param(source, id=f"{page.stem}-{index}")
            examples.setdefault(ast.dump(ast.parse(source)), example)
    return list(examples.values())


def find_commands(pattern):
    """Return the distinct shell commands that match `pattern`, as tuples of arguments."""
    text = "".join(block for page in EXAMPLE_PAGES for block in read_code_blocks(page, "sh"))
    text = text.replace("\\\n", " ")
    text = re.sub(rf"experiments/({'|'.join(ALGORITHMS)})\.py", r"jaxrl train \1", text)
    return sorted({tuple(shlex.split(line, comments=True)) for line in re.findall(pattern, text)})


@pytest.mark.parametrize("source", list_python_examples())
def test_python_example_runs(source):
    with mock.patch.dict("jaxrl.envs.registry._backends"):  # an example may register a backend
        exec(source, {"__name__": __name__})


def test_commands_are_accepted():
    commands = find_commands(r"jaxrl ((?:train|evaluate|collect|play|sweep|report|export) .*)")
    assert len(commands) > 20
    Path("rates.toml").write_text('algorithm = "rainbow"')  # parsing a sweep reads its file
    for arguments in commands:
        if "--help" in arguments:
            continue
        options = parse_command(arguments)
        if options.pop("command") == "train" and "dataset" not in options:
            assert jaxrl.make_config(**options).preset, arguments


def test_application_commands_are_accepted(monkeypatch):
    commands = find_commands(r"experiments/(\w+\.py.*)")
    assert len(commands) > 5
    run_application = cli.run_application

    def run_with_replacement(replacement, function, *args, **kwargs):
        return run_application(replacement, *args, **kwargs)

    for script, *flags in commands:
        application = mock.Mock()
        monkeypatch.setattr(cli, "run_application", partial(run_with_replacement, application))
        assert run_script(Path(script).stem, *flags) == 0
        application.assert_called_once()


@pytest.mark.parametrize("script", GENERATORS, ids=lambda script: script.stem)
def test_generated_file_is_current(script):
    generator = runpy.run_path(str(script))
    is_current = generator["PATH"].read_text(encoding="utf-8") == generator["generate_source"]()
    assert is_current, f"{generator['PATH'].name} is out of date. Run scripts/{script.name}."


def test_every_public_name_has_a_docstring():
    for name in jaxrl.__all__:
        docstring = getattr(jaxrl, name).__doc__
        assert docstring, name
        # Dataclasses and named tuples without a docstring get their signature as one.
        assert not docstring.startswith(f"{name}("), name


def test_relative_links_resolve_to_files():
    broken_links = []
    for page in PAGES:
        prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(encoding="utf-8"), flags=re.S)
        for target in re.findall(r"\]\((?!\w+:)([^)#]+)", prose):
            if not (page.parent / target).exists():
                broken_links.append(f"{page.name}: {target}")
    assert broken_links == []


@pytest.mark.slow
def test_extra_head_at_weight_zero_is_plain_rainbow(monkeypatch):
    examples = read_code_blocks(ROOT / "docs" / "composing.md", "python")
    Path("idea.py").write_text(
        next(source for source in examples if "def build_reward_agent" in source)
    )
    monkeypatch.syspath_prepend(Path.cwd())

    def train_shared_params(run_dir, **settings):
        train(run_dir, algorithm="rainbow", eval_episodes=0, **settings)
        params = jaxrl.load_run(run_dir).policy.params["params"]
        return {name: value for name, value in params.items() if name != "rewards"}

    plain_params = train_shared_params("plain")
    disabled_params = train_shared_params(
        "disabled", agent="idea:build_reward_agent", agent_kwargs={"weight": 0}
    )
    enabled_params = train_shared_params("enabled", agent="idea:build_reward_agent")

    assert_trees_equal(plain_params, disabled_params)
    with pytest.raises(AssertionError):
        assert_trees_equal(plain_params, enabled_params)
    _, enabled_error = read_scalars("enabled")["train/reward_error"][-1]
    _, disabled_error = read_scalars("disabled")["train/reward_error"][-1]
    assert enabled_error < disabled_error
