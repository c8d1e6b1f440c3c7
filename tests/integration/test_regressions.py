"""Faults of release 0.1.0, through public names only, so that these tests also run against it."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import gymnasium
import minari
import numpy as np
import pettingzoo
import pytest
from gymnasium import spaces
from helpers import copy_trained_run, read_directory, read_json, train

import jaxrl
from jaxrl.cli import main

DOCS = Path(__file__).parents[2] / "docs"
LARGE_EPISODE_COUNT = 3_000_000
PRINT_PEAK_MEMORY = "print(open('/proc/self/status').read())"


class NoFinalObservation(pettingzoo.ParallelEnv):
    """Pays 1 at its second step, which terminates it and returns no observation."""

    possible_agents = ("a", "b")

    def observation_space(self, agent):
        return spaces.Box(0, 1, (1,))

    def action_space(self, agent):
        return spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        self.agents = list(self.possible_agents)
        self.step_count = 0
        return dict.fromkeys(self.agents, np.float32([0])), {agent: {} for agent in self.agents}

    def step(self, actions):
        self.step_count += 1
        is_last = self.step_count == 2
        if is_last:
            self.agents = []
        observations = dict.fromkeys(self.agents, np.float32([1]))
        rewards = dict.fromkeys(actions, 1.0 if is_last else 0.0)
        infos = {agent: {} for agent in actions}
        truncations = dict.fromkeys(actions, False)
        return observations, rewards, dict.fromkeys(actions, is_last), truncations, infos


def test_step_without_observation_ends_episode_with_its_reward():
    with jaxrl.make_env(NoFinalObservation) as env:
        env.reset()
        env.step([0, 0])
        timestep = env.step([0, 0])
    assert timestep.last.tolist() == [True, True]
    assert timestep.episode_return.tolist() == [1, 1]
    assert timestep.discount.tolist() == [0, 0]


@pytest.mark.parametrize("cause", ["no checkpoint", "unreadable table"])
def test_resume_that_is_refused_for_its_files_keeps_its_config(cause):
    copy_trained_run()
    if cause == "no checkpoint":
        shutil.rmtree("run/checkpoints/400")
    else:
        Path("run/episodes.csv").write_text("other,columns\n1,2\n")
    contents = read_directory()
    with pytest.raises(jaxrl.UserError):
        train(steps=800, eval_epsilon=1)
    assert read_directory() == contents


def test_nul_tail_longer_than_csv_field_limit_does_not_end_report():
    copy_trained_run()
    shutil.copytree("run", "runs/intact")
    shutil.copytree("run", "runs/corrupt")
    path = Path("runs/corrupt/episodes.csv")
    path.write_bytes(path.read_bytes()[:200] + bytes(200_000))
    result = jaxrl.report("runs", out="page")
    assert result["runs"] == 1
    assert result["notes"][0].startswith("corrupt is left out")


def test_slurm_recipe_gives_srun_its_own_cpu_count():
    commands = re.findall(r"^srun .*", (DOCS / "cluster.md").read_text("utf-8"), re.MULTILINE)
    assert commands
    assert all("--cpus-per-task=" in command for command in commands)


@pytest.mark.parametrize(
    ("page", "departure"),
    [
        ("continuous.md", r"entropy of -0\.5 .* Haarnoja et al\. use -1"),
        ("dqn.md", r"first frame is repeated .* dqn_zoo pads with zeros"),
        ("dqn.md", r"beta stays at 0\.4, .* 0\.2"),
    ],
)
def test_departure_from_published_source_is_documented(page, departure):
    assert re.search(departure, (DOCS / page).read_text("utf-8"))


@pytest.mark.slow
def test_flipped_bit_in_large_replay_array_resumes_older_checkpoint():
    # The storage format has checksums of its own for small arrays, so these frames are random.
    settings = {"env": "fake_envs:FeatureTable", "preset": "vector", "eval_episodes": 0}
    train(steps=40, **settings)
    train(steps=80, **settings)
    (chunk,) = read_json("run/checkpoints/80/progress.json")["chunks"]
    files = filter(Path.is_file, Path("run/checkpoints/replay", chunk).rglob("d/*"))
    path = max(files, key=lambda path: path.stat().st_size)
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)
    assert train(steps=40, **settings)["steps"] == 40


@pytest.mark.slow
def test_video_of_image_environment_does_not_replace_foreign_file():
    train(env="fake_envs:ImageChoice", steps=8, eval_episodes=0)
    Path("video.gif").write_text("the user's data")
    assert main(["evaluate", "run", "--episodes", "1", "--video", "video.gif"]) == 2
    assert Path("video.gif").read_bytes() == b"the user's data"


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*is set to None", "ignore:.*eval_env")
def test_minari_recording_of_taxi_trains_and_evaluates(monkeypatch, tmp_path):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    env = minari.DataCollector(gymnasium.make("Taxi-v4", max_episode_steps=6), record_infos=True)
    env.reset(seed=0)
    for action in range(6):
        env.step(action)
    env.create_dataset("taxi-v0")
    settings = {"steps": 2, "hidden_size": 8, "eval_episodes": 1, "quiet": True}
    jaxrl.train("offline_dqn", dataset="taxi-v0", run_dir="run", **settings)
    assert jaxrl.evaluate_run("run", 1)["mean_return"] == -6  # only illegal actions cost more


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize(
    "program",
    [
        "import jaxrl; jaxrl.report('run', out='page')",
        "import jaxrl; jaxrl.train('dqn', 'fake_envs:Choice', steps=20, run_dir='run', quiet=True)",
    ],
    ids=["report", "resume and curve"],
)
def test_three_million_episodes_take_under_700_megabytes(program):
    jaxrl.train("dqn", "fake_envs:Choice", steps=10, run_dir="run", quiet=True)
    rows = "".join(f"1,{index / 100:.2f},{index},{index},0\n" for index in range(10_000, 11_000))
    header = "steps,seconds,return,length,env\n"
    Path("run/episodes.csv").write_text(header + rows * (LARGE_EPISODE_COUNT // 1000))

    command = [sys.executable, "-c", f"{program}; {PRINT_PEAK_MEMORY}"]
    status = subprocess.check_output(command, text=True)

    peak_kibibytes = int(re.search(r"VmHWM:\s*(\d+)", status)[1])
    print(f"peak memory: {peak_kibibytes * 1024 / 1e6:.0f} MB")
    assert peak_kibibytes * 1024 < 700e6
    assert Path("run/episodes.csv").read_bytes().count(b"\n") > LARGE_EPISODE_COUNT
