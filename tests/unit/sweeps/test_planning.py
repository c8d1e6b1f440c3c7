import pytest
from sweep_helpers import make_sweep_trials

from jaxrl.sweeps.grid import Trial
from jaxrl.sweeps.planning import TrialGroup, group_trials, split_groups
from jaxrl.sweeps.resources import Capacity


def test_trials_that_differ_only_in_seeds_and_floats_are_grouped():
    envs = ["gymnax:CartPole-v1", "CartPole-v1"]
    trials = make_sweep_trials(
        env=envs, preset="vector", seed=[0, 1], gamma=[0.9, 0.5], n_step=[1, 2]
    )
    groups = group_trials(trials)
    assert sorted(len(group.trials) for group in groups) == [4] * 4
    assert all(group.buffer_bytes > 0 for group in groups)


@pytest.mark.parametrize(
    "settings",
    [
        pytest.param({"workers": 1}, id="simulators_in_workers"),
        pytest.param({"actors": 1}, id="ray_actors"),
        pytest.param({"env": "fake_envs:Choice", "num_envs": 1}, id="one_python_simulator"),
    ],
)
def test_trials_that_cannot_share_simulators_are_not_grouped(settings):
    trials = make_sweep_trials(
        **{"env": "CartPole-v1", "preset": "vector", "seed": [0, 1]} | settings
    )
    assert [len(group.trials) for group in group_trials(trials)] == [1, 1]


@pytest.mark.parametrize(
    ("algorithm", "env", "expected"),
    [
        ("ppo", "Acrobot-v1", False),
        ("dqn", "Acrobot-v1", False),
        ("rainbow", "Acrobot-v1", True),
        ("sac", "Pendulum-v1", True),
        ("ppo", "Pong", True),
    ],
)
def test_large_networks_and_images_are_compute_bound(algorithm, env, expected):
    (group,) = group_trials(make_sweep_trials(algorithm=algorithm, env=env, seed=[0, 1]))
    assert group.is_compute_bound == expected


@pytest.mark.parametrize(
    ("platform", "group_size", "expected_sizes"),
    [("cpu", None, [1, 1, 1, 1]), ("gpu", None, [4]), ("cpu", 2, [2, 2]), ("gpu", 1, [1, 1, 1, 1])],
)
def test_large_trials_are_vectorized_only_on_accelerators(platform, group_size, expected_sizes):
    group = TrialGroup([Trial(str(index)) for index in range(4)], is_compute_bound=True)
    jobs = split_groups([group], Capacity(platform, 1, job_bytes=1000), group_size)
    assert [len(job) for job in jobs] == expected_sizes


@pytest.mark.parametrize(
    ("trial_count", "buffer_bytes", "job_count", "expected_sizes"),
    [
        pytest.param(8, 0, 1, [8], id="one_process"),
        pytest.param(8, 0, 2, [4, 4], id="all_processes_are_used"),
        pytest.param(2, 0, 4, [1, 1], id="no_empty_job"),
        pytest.param(8, 150, 1, [2, 3, 3], id="limited_by_memory"),
        pytest.param(2, 5000, 1, [1, 1], id="too_large_to_vectorize"),
        pytest.param(100, 0, 1, [50, 50], id="limited_by_open_files"),
    ],
)
def test_group_is_split_into_jobs(trial_count, buffer_bytes, job_count, expected_sizes):
    trials = [Trial(str(index)) for index in range(trial_count)]
    capacity = Capacity("cpu", job_count, job_bytes=1000)
    jobs = split_groups([TrialGroup(trials, buffer_bytes)], capacity)
    assert [len(job) for job in jobs] == expected_sizes
    assert [trial for job in jobs for trial in job] == trials
