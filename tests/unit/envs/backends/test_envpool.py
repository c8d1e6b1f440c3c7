import gymnasium
import numpy as np
import pytest
from helpers import assert_trees_equal, mark_slow
from rollouts import roll_out

from jaxrl import UserError, make_env


@pytest.mark.parametrize(
    ("name", "time_limit"),
    [
        ("CliffWalking-v1", 50),
        ("Catch-v0", 4),
        ("Play2048-v1", 20),
        ("racetrack-v0", 3),
        ("highway-fast-v0", 2),
        mark_slow("BigfishEasy-v0", 20),
    ],
)
def test_time_limit_truncates_task_that_ignores_envpools_option(name, time_limit):
    timesteps = roll_out(make_env(name, time_limit=time_limit), 2 * time_limit + 1)
    assert np.flatnonzero(timesteps.last).tolist() == [time_limit, 2 * time_limit + 1]
    assert timesteps.discount.all()


def test_termination_at_time_limit_has_zero_discount():
    timesteps = roll_out(make_env("Catch-v0", time_limit=9), 9)  # the ball lands at step 9
    assert timesteps.last[-1]
    assert timesteps.discount[-1] == 0


def test_termination_at_tasks_own_limit_has_zero_discount():
    (fall_step, *_) = np.flatnonzero(roll_out(make_env("CartPole-v1"), 20, action=0).last)
    for limit, discount in ((fall_step, 0), (fall_step - 1, 1)):
        env = make_env("CartPole-v1", kwargs={"max_episode_steps": int(limit)})
        timesteps = roll_out(env, limit, action=0)
        assert timesteps.last[-1]
        assert timesteps.discount[-1] == discount


def test_truncated_and_running_episodes_share_a_batch():
    timesteps = roll_out(make_env("CartPole-v1", 8, time_limit=15), 60)
    is_truncation = timesteps.last & (timesteps.discount == 1)
    assert (is_truncation.any(axis=1) & ~timesteps.last.all(axis=1)).any()
    assert (np.abs(timesteps.observation[timesteps.first]) <= 0.05).all()
    # The cart moves by its velocity, so each observation follows the same copy's previous one.
    position = timesteps.observation[..., 0]
    expected_position = position[:-1] + 0.02 * timesteps.observation[:-1, :, 1]
    is_step = ~timesteps.first[1:]
    np.testing.assert_allclose(position[1:][is_step], expected_position[is_step], atol=1e-6)


def test_declared_time_limit_applies_where_envpool_ignores_it():
    timesteps = roll_out(make_env("lane-keeping-v0"), 200, action=0.0)
    assert np.flatnonzero(timesteps.last).tolist() == [200]


def test_duration_option_sets_time_limit():
    assert make_env("racetrack-v0", kwargs={"duration": 400}).spec.time_limit == 2000


def test_time_limit_beyond_fixed_episode_length_is_refused():
    with pytest.raises(UserError, match=r"Maze-v0: Its episodes end after at most 100 steps"):
        make_env("Maze-v0", time_limit=200)


def test_2048_masks_moves_that_change_nothing():
    timesteps = roll_out(make_env("Play2048-v1", 2), 40)
    assert not timesteps.observation["action_mask"].all()
    assert (timesteps.reward >= 0).all()  # an illegal move ends the game with a reward of -1
    assert not timesteps.last.any()


def test_craftax_keeps_final_observation_under_auto_reset_id():
    names = ("Craftax-Classic-Symbolic-AutoReset-v1", "Craftax-Classic-Symbolic-v1")
    auto_reset, plain = (roll_out(make_env(name), 400) for name in names)
    assert (plain.discount == 0).any()
    assert_trees_equal(auto_reset, plain)


@pytest.mark.parametrize("name", ["Humanoid-v4", "HumanoidStandup-v4"])
@pytest.mark.parametrize(("behavior_version", "has_forces"), [(1, False), (2, True)])
def test_humanoid_observes_contact_forces(name, behavior_version, has_forces):
    timesteps = roll_out(make_env(name, behavior_version=behavior_version), 20)
    assert timesteps.observation[..., -84:].any() == has_forces


@pytest.mark.parametrize("name", ["Blackjack-v1", "Taxi-v4", "Acrobot-v1", "FrozenLake-v1"])
def test_shared_id_has_gymnasiums_spec(name):
    assert make_env(name).spec == make_env(f"gymnasium:{name}").spec


@pytest.mark.parametrize("name", ["LunarLander-v3", "BipedalWalker-v3"])
def test_box2d_observations_are_within_their_space(name):
    env = make_env(name)
    assert env.spec.time_limit == gymnasium.spec(name).max_episode_steps
    assert all(frame in env.observation_space for frame in roll_out(env, 5).observation[:, 0])


def test_argument_that_only_gymnasium_has_is_refused_with_its_name_there():
    with pytest.raises(UserError, match="use gymnasium:LunarLander-v3"):
        make_env("LunarLander-v3", kwargs={"enable_wind": True})


def test_behavior_version_1_keeps_observation_without_mask():
    assert make_env("Play2048-v1", behavior_version=1).spec.frame.shape == (4, 4, 31)
