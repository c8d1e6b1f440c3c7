"""Resuming and loading stored runs, also after corruption."""

import json
import shutil
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from dataset_files import write_npz
from helpers import (
    assert_trees_equal,
    copy_trained_run,
    read_directory,
    read_episodes,
    read_json,
    read_scalars,
    train,
)

import jaxrl
from jaxrl import NonFiniteError, UserError, evaluate_run
from jaxrl.algorithms.configure import make_config
from jaxrl.storage import array_blocks, replay_chunks
from jaxrl.storage.checkpoints import CheckpointStore
from jaxrl.storage.files import CHECKSUMS_FILE, write_checksums
from jaxrl.storage.run_directory import lock_run_directory
from jaxrl.storage.tables import get_evaluations_table

CHECKPOINTS = CheckpointStore(Path("run"))

TYPED_ARGUMENTS_MODULE = """
import fake_envs, numpy as np

class Env(fake_envs.Choice):
    def __init__(self, shape, scale):
        assert shape == (2,)
        assert scale == np.float32(0.1)
"""


class StateRecorder(jaxrl.Callback):
    """Copies the learner's state as it was restored."""

    def on_start(self, run):
        state = run.learner.state
        self.agent, self.buffer = jax.tree.map(np.array, (state.agent, state.buffer))


class OwnReplay(jaxrl.Replay):
    """Its own `add` makes checkpoints store it in blocks."""

    def add(self, state, stream_ids, chunk, priority=None):
        return super().add(state, stream_ids, chunk, priority)


class OwnReplayRecipe(jaxrl.DQNRecipe):
    def build_buffer(self, config, spec):
        return OwnReplay(config.replay_capacity, config.num_envs, config.batch_size)


def read_logs():
    return read_episodes(), read_scalars()["train/loss"]


def read_evaluations():
    return get_evaluations_table(Path("run")).read()


def flip_bit(directory):
    """Flip one bit in the middle of the largest array file under `directory`."""
    paths = [path for path in Path(directory).rglob("d/*") if path.is_file()]
    path = max(paths, key=lambda path: path.stat().st_size)
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


def test_finished_run_is_unchanged_by_a_repeat_and_extended_by_more_steps():
    copy_trained_run()
    summary = read_json("run/summary.json")
    episodes = read_episodes()
    assert train() == summary | {"run_dir": "run"}
    assert train(steps=800, log_every=50)["updates"] == pytest.approx(700 / 4, abs=1)
    assert read_episodes()[: len(episodes)] == episodes


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"gamma": 0.5}, r"--gamma was 0\.99, not 0\.5"),
        ({"algorithm": "rainbow"}, "holds a dqn run"),
        ({"video_every": 100, "eval_epsilon": 1}, "renders no image"),
        ({"callbacks": [print], "eval_epsilon": 1}, r"must be a jaxrl\.Callback"),
    ],
)
def test_refused_resume_changes_nothing_on_disk(settings, message):
    copy_trained_run()
    contents = read_directory()
    with pytest.raises(UserError, match=message):
        train(steps=900, **settings)
    assert read_directory() == contents


def test_locked_run_is_refused_unchanged():
    copy_trained_run()
    with lock_run_directory(make_config("dqn", "fake_envs:Choice", run_dir="run")):
        contents = read_directory()
        with pytest.raises(UserError, match="Another process"):
            train(steps=900)
        assert read_directory() == contents


def test_eval_epsilon_is_recorded_only_with_a_new_evaluation():
    copy_trained_run()
    record = read_json("run/config.json")
    evaluations = read_evaluations()
    train(eval_epsilon=1)
    assert read_json("run/config.json") == record
    assert read_evaluations() == evaluations
    train(steps=420, eval_epsilon=1)
    assert read_json("run/config.json")["config"]["eval_epsilon"] == 1


def test_incomplete_checkpoint_falls_back_and_rewinds_the_logs():
    copy_trained_run()
    expected_logs = read_logs()
    shutil.rmtree("run")
    copy_trained_run(steps=800)
    shutil.rmtree("run/checkpoints/800/learner/d")
    with Path("run/episodes.csv").open("a") as file:
        file.write("80")  # a row that a crash truncated
    train()
    assert read_logs() == expected_logs
    assert CHECKPOINTS.list_policy_steps() == CHECKPOINTS.list_steps() == [400]
    assert [row["steps"] for row in read_evaluations()] == [400]
    assert train(steps=600)["episodes"] == len(read_episodes())
    assert [step for step, _ in read_scalars()["evaluation/return"]] == [400, 600]


def test_flipped_bit_in_a_policy_falls_back_to_an_intact_one(capsys):
    copy_trained_run(steps=800)
    flip_bit("run/checkpoints/800/policy")
    assert evaluate_run("run", 4)["step"] == 800  # from the snapshot of the evaluation
    flip_bit("run/checkpoints/policies/800")
    assert evaluate_run("run", 4)["step"] == 400
    assert "corrupt" in capsys.readouterr().err
    with pytest.raises(UserError, match="corrupt"):
        evaluate_run("run", 4, checkpoint=800)
    assert train(quiet=False)["steps"] == 400
    assert "checkpoint at step 800 is corrupt" in capsys.readouterr().err


def test_flipped_bit_in_a_replay_chunk_resumes_the_older_checkpoint(capsys):
    copy_trained_run(steps=800)
    older_chunks = read_json("run/checkpoints/400/progress.json")["chunks"]
    newer_chunks = read_json("run/checkpoints/800/progress.json")["chunks"]
    flip_bit(Path("run/checkpoints/replay", max({*newer_chunks} - {*older_chunks})))
    train(steps=420, quiet=False)
    assert "checkpoint at step 800 is corrupt" in capsys.readouterr().err
    assert CHECKPOINTS.list_steps() == [400, 420]


@pytest.mark.slow
def test_corrupt_chunk_of_both_checkpoints_loses_only_its_timesteps(capsys, monkeypatch):
    monkeypatch.setattr(replay_chunks, "CHUNK_BYTES", 5_000)
    train()
    train(steps=440)
    intact = StateRecorder()
    train(steps=440, callbacks=[intact])
    record = read_json("run/checkpoints/440/progress.json")
    chunk = record["chunks"][0]
    assert chunk in read_json("run/checkpoints/400/progress.json")["chunks"]
    flip_bit(Path("run/checkpoints/replay", chunk))

    recovered = StateRecorder()
    train(steps=460, callbacks=[recovered])
    lost_count = record["chunk_slots"]
    message = capsys.readouterr().err
    assert chunk in message
    assert f"{4 * lost_count} timesteps were dropped" in message
    assert_trees_equal(recovered.agent, intact.agent)
    np.testing.assert_array_equal(
        recovered.buffer.experience.frame[:, lost_count:],
        intact.buffer.experience.frame[:, lost_count:],
    )
    expected_weights = intact.buffer.weights[-1].reshape(4, -1)
    expected_weights[:, :lost_count] = 0
    assert expected_weights.any()
    np.testing.assert_array_equal(recovered.buffer.weights[-1].reshape(4, -1), expected_weights)

    train(steps=480)
    assert capsys.readouterr().err == ""
    assert CHECKPOINTS.list_steps() == [460, 480]


@pytest.mark.slow
def test_run_without_its_replay_repeats_the_warmup(capsys):
    copy_trained_run()
    shutil.rmtree("run/checkpoints/replay")
    before = StateRecorder()
    train(steps=500, callbacks=[before])
    assert "0 were kept. The next 25 updates are skipped" in capsys.readouterr().err
    after = StateRecorder()
    train(steps=520, callbacks=[after])
    assert after.agent.updates - before.agent.updates <= 1


@pytest.mark.slow
def test_offline_run_without_its_replay_reads_the_dataset_again(capsys):
    settings = {"dataset": write_npz(), "hidden_size": 32, "run_dir": "run", "quiet": True}
    recorders = [StateRecorder(), StateRecorder()]
    jaxrl.train("offline_dqn", steps=1, callbacks=recorders[:1], **settings)
    shutil.rmtree("run/checkpoints/replay")
    summary = jaxrl.train("offline_dqn", steps=2, callbacks=recorders[1:], **settings)
    assert summary["updates"] == 2
    assert "read from the dataset again" in capsys.readouterr().err
    assert_trees_equal(recorders[1].buffer, recorders[0].buffer)


@pytest.mark.slow
def test_compiled_run_with_own_buffer_resumes_also_without_its_blocks(capsys, monkeypatch):
    monkeypatch.setattr(array_blocks, "BLOCK_BYTES", 4_000)
    settings = {"algorithm": OwnReplayRecipe, "env": "gymnax:CartPole-v1", "eval_episodes": 0}
    train(steps=400, **settings)
    intact = StateRecorder()
    train(steps=400, callbacks=[intact], **settings)
    assert intact.buffer.experience.frame[:, :100].all()

    shutil.rmtree("run/checkpoints/blocks")
    recovered = StateRecorder()
    train(steps=480, callbacks=[recovered], **settings)
    assert "All of its experience was dropped" in capsys.readouterr().err
    assert_trees_equal(recovered.agent, intact.agent)
    assert not recovered.buffer.head.any()

    refilling = StateRecorder()
    train(steps=480, callbacks=[refilling], **settings)
    assert refilling.buffer.head.all()
    assert refilling.agent.updates == intact.agent.updates


def test_run_without_checkpoints_is_refused_and_still_evaluates():
    copy_trained_run()
    shutil.rmtree("run/checkpoints/400")
    contents = read_directory()
    with pytest.raises(UserError, match="no valid checkpoint"):
        train()
    assert read_directory() == contents
    assert evaluate_run("run", 4)["step"] == 400


@pytest.mark.parametrize("removed", ["checkpoints", "checkpoints/400", "checkpoints/400/learner"])
def test_run_without_summary_or_valid_checkpoint_is_refused_unchanged(removed):
    copy_trained_run()
    Path("run/summary.json").unlink()
    shutil.rmtree(Path("run", removed))
    contents = read_directory()
    with pytest.raises(UserError, match="no valid checkpoint"):
        train(steps=800)
    assert read_directory() == contents


def test_nan_from_the_environment_keeps_the_last_checkpoint():
    copy_trained_run()
    Path("nan").touch()
    with pytest.raises(NonFiniteError, match=r"Environment 0 .* reward.* step 400 is kept"):
        train(steps=800)
    assert CHECKPOINTS.list_steps() == [400]
    assert not read_json("run/summary.json")["finished"]


def test_nan_from_the_loss_is_never_saved():
    def compute_nan_loss(*arguments):
        output = jaxrl.q_learning(*arguments)
        return output._replace(loss=jnp.sqrt(-1 - output.loss))

    train(agent=lambda config, spec: jaxrl.build_agent(config, spec))
    with pytest.raises(UserError, match="--agent was <function <lambda>>, not default"):
        train(steps=800)
    with pytest.raises(UserError, match="cannot be imported"):
        evaluate_run("run")
    with pytest.raises(NonFiniteError, match=r"learner's .*loss.* step 400 is kept"):
        train(
            steps=800,
            checkpoint_seconds=0,
            log_every=10**6,
            agent=lambda *arguments: jaxrl.build_agent(*arguments).replace(loss=compute_nan_loss),
        )
    assert CHECKPOINTS.list_steps() == [400]


def test_step_count_exceeds_int32():
    settings = {"warmup_steps": 2**40, "beta": 0.0, "final_beta": 1.0, "beta_steps": 2**32}
    train(**settings)
    checkpoint = Path("run/checkpoints/400")
    record = read_json(checkpoint / "progress.json")
    record["progress"]["steps"] = 2**31 - 1
    (checkpoint / "progress.json").write_text(json.dumps(record))
    (checkpoint / CHECKSUMS_FILE).unlink()
    write_checksums(checkpoint)
    train(steps=2**31 + 7, **settings)
    assert read_json("run/summary.json")["steps"] == 2_147_483_655
    assert read_scalars()["schedule/beta"][-1] == (2_147_483_655, 0.5)


def test_extension_past_a_zero_learning_rate_needs_a_new_horizon():
    # The horizon counts from the end of the 100 steps of warm-up.
    settings = {"learning_rate_end_factor": 0, "eval_episodes": 0}
    train(steps=120, learning_rate_steps=20, **settings)
    contents = read_directory()
    with pytest.raises(UserError, match=r"reaches 0 at step 120.*--learning-rate-steps"):
        train(steps=160, learning_rate_steps=20, **settings)
    assert read_directory() == contents
    train(steps=160, learning_rate_steps=200, **settings)
    assert read_json("run/config.json")["config"]["learning_rate_steps"] == 200
    _, learning_rate = read_scalars()["train/learning_rate"][-1]
    assert learning_rate > 0
    with pytest.raises(UserError, match="--learning-rate-steps was 200"):
        train(steps=180, learning_rate_steps=900, **settings)


def test_env_kwargs_with_tuple_and_numpy_scalar_train_resume_and_evaluate():
    Path("typed_arguments.py").write_text(TYPED_ARGUMENTS_MODULE)
    env_kwargs = {"shape": (2,), "scale": np.float32(0.1)}
    train(env="typed_arguments:Env", env_kwargs=env_kwargs, steps=20)
    train(env="typed_arguments:Env", env_kwargs=env_kwargs, steps=40)
    assert CHECKPOINTS.list_steps() == [20, 40]
    assert evaluate_run("run", 4)["mean_return"] == read_evaluations()[-1]["mean_return"]


@pytest.mark.slow
def test_checkpoint_resumes_with_another_precision():
    settings = {"env": "fake_envs:ImageChoice", "epsilon_steps": 500, "steps_per_update": 4}
    for steps, precision in [(600, "float32"), (620, "plain"), (640, "bfloat16")]:
        train(steps=steps, precision=precision, **settings)
        assert evaluate_run("run")["mean_return"] == 250


@pytest.mark.slow
def test_rainbow_trains_and_resumes_on_pong():
    settings = {"env": "Pong", "algorithm": "rainbow", "max_game_steps": 60}
    train(**settings)
    assert train(steps=600, **settings)["updates"] > 20
    assert read_json("run/config.json")["config"]["atari"]["sticky_actions"] == 0
    assert {row["length"] for row in read_episodes()} == {60}


def test_on_policy_run_resumes_and_follows_its_schedules():
    settings = {"num_envs": 4, "rollout_length": 10, "log_every": 100, "run_dir": "run"}
    settings |= {"entropy_schedule": "0: 0.5; 1e3: 0", "learning_rate_schedule": "0:1,1:1e-3"}
    jaxrl.train("a2c", "fake_envs:Choice", steps=110, **settings)  # in the middle of a rollout
    summary = jaxrl.train("a2c", "fake_envs:Choice", steps=400, **settings)
    progress = read_json("run/checkpoints/400/progress.json")["progress"]
    assert summary["updates"] == progress["timesteps"] // 10
    scalars = read_scalars()
    assert scalars["schedule/entropy_weight"][-1] == (400, pytest.approx(0.3))
    assert scalars["train/learning_rate"][-1] == (400, pytest.approx(1e-3))
    assert {"train/entropy", "train/kl", "train/value_loss", "train/policy_loss"} < set(scalars)
    assert evaluate_run("run")["mean_return"] == read_evaluations()[-1]["mean_return"]
