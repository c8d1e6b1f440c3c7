"""Helpers of the sweep tests."""

from pathlib import Path

from jaxrl.cli import main
from jaxrl.sweeps.axes import expand_axes, make_axes
from jaxrl.sweeps.grid import make_trials


def make_sweep_trials(**settings):
    """Return the trials of a sweep into `out`. The default algorithm is DQN."""
    axes = make_axes({"algorithm": "dqn", **settings})
    varied_settings = [name for name, values in axes.items() if len(values) > 1]
    return make_trials(expand_axes(axes), varied_settings, Path("out").absolute())


def list_trial_names(capsys, *arguments):
    """Return the names that `jaxrl sweep --list` prints."""
    assert main(["sweep", *arguments, "--list"]) == 0
    return [line.split("\t")[1] for line in capsys.readouterr().out.splitlines()]


def read_file_tree(directory):
    """Return the content of each file under `directory`, and None for each subdirectory."""
    return {
        path: path.read_bytes() if path.is_file() else None for path in Path(directory).rglob("*")
    }
