import sys
from pathlib import Path

import gymnasium
import pytest

from jaxrl import UserError, make_env
from jaxrl.envs.names import get_env_module, resolve_env_name


@pytest.mark.parametrize(
    ("typed", "canonical"),
    [
        (" pong ", "Pong-v5"),
        ("space_invaders", "SpaceInvaders-v5"),
        ("ale/pong-v5", "ALE/Pong-v5"),
        ("pongnoframeskip-v4", "PongNoFrameskip-v4"),
        ("cartpole", "CartPole-v1"),
        ("Blackjack-v1", "Blackjack-v1"),
        ("blackjack-v5", "Blackjack-v5"),
        ("Gymnasium:cartpole-v1", "gymnasium:CartPole-v1"),
        ("Gymnax:breakout_minatar", "gymnax:Breakout-MinAtar"),
        ("fake_envs.py:choice-v0", "fake_envs:Choice-v0"),
        ("PGX:Connect4", "pgx:connect_four"),
    ],
)
def test_spellings_resolve_to_canonical_name(typed, canonical):
    assert resolve_env_name(typed).canonical == canonical
    assert resolve_env_name(canonical).canonical == canonical


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("Pnog", "Did you mean Pong"),
        ("CartPole-v9", "Did you mean CartPole-v"),
        ("Pong-v4", "random number of frames"),
        ("Blackjack", "Blackjack-v5 for the Atari game, or Blackjack-v1"),
        ("tetris", "Tetris-v5 for the Atari game, or Tetris-v0"),
        ("gymnax:CartPol", "Did you mean CartPole-v1"),
        ("MinAtar/Breakout-v1", "gymnax:Breakout-MinAtar"),
        ("fake_envs:LargeRewadEnv", "Did you mean LargeRewardEnv"),
        ("nowhere:Env-v0", "Cannot import 'nowhere'"),
        ("../fake_envs:Choice", "not a module"),
        ("jaxrl.applications.traffic.env:import_extra", "has no environment"),
        ("gymnasium:GymV26Environment-v0", "has no environment"),
        ("", "Unknown environment"),
    ],
)
def test_unknown_or_ambiguous_name_is_refused(name, message):
    with pytest.raises(UserError, match=message):
        resolve_env_name(name)


@pytest.mark.parametrize(
    ("name", "two_player", "capabilities"),
    [
        ("Pong", False, {"has_atari_protocol", "has_independent_copies"}),
        ("CartPole-v1", False, {"has_independent_copies"}),
        ("fake_envs:Choice", True, {"applies_wrappers"}),
        ("fake_jax_envs:Walk", False, {"is_jax_native"}),
        ("othello", True, {"is_jax_native", "is_two_player"}),
    ],
)
def test_backend_reports_capabilities(name, two_player, capabilities):
    backend = resolve_env_name(name, two_player).backend
    assert {field for field, value in vars(backend).items() if value is True} == capabilities


def test_ale_ids_resolve_under_their_own_module(monkeypatch):
    Path("ale_py.py").write_text("from fake_envs import Scripted as AtariEnv")
    monkeypatch.syspath_prepend(Path.cwd())
    monkeypatch.setitem(sys.modules, "ale_py", None)  # so that the fake is removed afterwards
    del sys.modules["ale_py"]
    spec = gymnasium.envs.registration.EnvSpec("ALE/Breakout-v5", "ale_py:AtariEnv")
    monkeypatch.setitem(gymnasium.registry, spec.id, spec)
    assert make_env("ale_py:ALE/Breakout-v5", kwargs={"reward": 3}).step([0]).reward == 3
    assert resolve_env_name("ALE/Breakout-v5").backend.has_atari_protocol


@pytest.mark.parametrize(
    ("name", "module"),
    [
        ("Pong-v5", None),
        ("Gymnasium:CartPole-v1", None),
        ("gymnax:CartPole-v1", None),
        ("pgx:hex", None),
        ("ale_py:ALE/Breakout-v5", None),
        ("jaxrl.applications.lidar:Lidar", None),
        ("jaxrl.applications.traffic.env:TrafficEnv", None),
        ("received:Env-v0", "received"),
        (" ./received.py:Env", "received"),
        ("gymnasium.received:Env", "gymnasium.received"),
        ("jaxrl.__main__:Env", "jaxrl.__main__"),
        ("carla", "gym_carla"),
    ],
)
def test_env_module_is_found_without_importing_it(name, module):
    modules_before = set(sys.modules)
    assert get_env_module(name) == module
    assert set(sys.modules) == modules_before


def test_local_module_named_like_supported_library_is_user_code():
    Path("ale_py.py").touch()
    assert get_env_module("ale_py:ALE/Breakout-v5") == "ale_py"


@pytest.mark.parametrize("prefix", ["gymnasium", "gymnax", "pgx", "ale_py"])
def test_built_in_prefix_does_not_import_another_module(prefix):
    Path("received.py").write_text("open('imported', 'w').close()")
    with pytest.raises(UserError):
        make_env(f"{prefix}:received:Env-v0")
    assert not Path("imported").exists()


def test_missing_gymnax_is_reported_with_its_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "gymnax", None)
    with pytest.raises(UserError, match=r"pip install .*\[gymnax\]"):
        make_env("gymnax:CartPole-v1")
