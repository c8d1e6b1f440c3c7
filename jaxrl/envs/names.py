"""Resolves an environment name, as a user types it, to a backend and that backend's id."""

import contextlib
import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from importlib.machinery import PathFinder
from types import ModuleType
from typing import Any, Protocol

import gymnasium
from gymnasium.vector import VectorEnv

from jaxrl.envs.atari import AtariProtocol
from jaxrl.envs.backends.base import Backend
from jaxrl.envs.backends.envpool import ATARI, ENVPOOL
from jaxrl.envs.backends.gymnasium import (
    GYMNASIUM,
    list_constructors,
    list_functions,
    list_gymnasium_ids,
)
from jaxrl.envs.backends.gymnax import GYMNAX
from jaxrl.envs.backends.legacy_gym import get_gym_specs
from jaxrl.envs.backends.objects import make_object_backend
from jaxrl.envs.backends.pgx import PGX
from jaxrl.envs.fingerprint import Fingerprint, has_env_methods
from jaxrl.envs.references import (
    find_import_name,
    find_object,
    find_script_member,
    is_object_text,
    make_object_reference,
)
from jaxrl.envs.registry import find_backend, is_built_in_prefix
from jaxrl.errors import UserError, format_suggestion, import_user_module

_ALE_ID = re.compile(
    r"ALE/(?P<v5_game>.+)-v5|(?P<game>.+?)(?P<variant>NoFrameskip|Deterministic)?-v(?P<version>[04])",
    re.IGNORECASE,
)
# Well-known ids, and the modules that register them.
_REGISTERING_MODULES = {"carla-v0": "gym_carla", "RobotExploration-v0": "pseudoslam"}
_APPLICATION_MODULES = ("jaxrl.applications.lidar", "jaxrl.applications.traffic.env")
_SUPPORTED_LIBRARIES = ("ale_py",)
_MAX_LISTED_IDS = 40


class _EnvInstance(Protocol):
    """An environment of Gym, PettingZoo or gymnax."""

    @property
    def reset(self) -> Callable[..., Any]: ...
    @property
    def step(self) -> Callable[..., Any]: ...


# A name, a function or a class that builds one copy, an instance, or a vector environment.
type EnvLike = str | Callable[..., Any] | gymnasium.Env | VectorEnv | _EnvInstance


@dataclass(frozen=True)
class EnvName:
    """A resolved environment name.

    Attributes:
        backend: The backend that builds the environment, with its capabilities.
        id: That backend's id for it.
        canonical: The one spelling of this name that is stored in a run's config.
        protocol_overrides: The fields of `AtariProtocol` that the name itself implies.
    """

    backend: Backend
    id: str
    canonical: str
    protocol_overrides: dict[str, Any] = field(default_factory=dict)

    def protocol(self, base: AtariProtocol) -> AtariProtocol:
        """Returns `base` with the fields that the name implies replaced."""
        return replace(base, **self.protocol_overrides)


def resolve_env_name(name: str, two_player: bool = False) -> EnvName:
    """Resolves a name in any case and spacing. An id without a version means the newest.

    Args:
        name: An Atari game, an id of EnvPool or Gymnasium, or `prefix:id`. The prefix is that of
            a backend, or else the name of a module, which is imported. It may also be the result
            of `get_env_reference`.
        two_player: Whether a name without a prefix is a two-player game.

    Returns:
        The backend, its id and the canonical spelling.

    Raises:
        UserError: If the name is unknown or ambiguous.
    """
    if is_object_text(name):
        reference = find_object(name, "env")
        return EnvName(make_object_backend(reference), reference, reference)
    prefix, env_id = _split_name(name)
    if two_player and not prefix:
        prefix = PGX.name
    if not prefix:
        return _resolve_unprefixed(env_id)
    module = None if find_backend(prefix) else import_user_module(prefix)
    if backend := find_backend(prefix):  # the import may have registered it
        return _resolve_in_backend(prefix, backend, env_id)
    assert module is not None
    return _resolve_in_module(prefix, module, env_id)


def get_env_reference(env: object) -> str:
    """Returns a name as it is, and for an object, the text that a run records.

    That is a name if there is one that builds the same environment, and else an `ObjectReference`.
    """
    if isinstance(env, str):
        return env
    if not callable(env) and not has_env_methods(type(env)):
        raise UserError(
            "env must be a name, a function or a class that builds an environment, an instance or "
            f"a Gymnasium vector environment, not {env!r:.200}."
        )
    return _find_import_name(env) or _find_gymnasium_name(env) or make_object_reference(env)


def select_wrappable_env(name: EnvName) -> EnvName:
    """Returns `name`, or Gymnasium's task in place of EnvPool's, which no wrapper can reach."""
    if name.backend.applies_wrappers:
        return name
    if name.backend is ENVPOOL and name.id in gymnasium.registry:
        return replace(name, backend=GYMNASIUM)
    hint = f" Use ALE's own, ale_py:ALE/{name.id}." if name.backend is ATARI else ""
    raise UserError(
        f"--wrappers needs an environment written in Python, and {name.canonical} is not one.{hint}"
    )


def get_env_module(name: str) -> str | None:
    """Returns the user's module that resolving `name` would import, without importing anything.

    Args:
        name: An environment name, such as the one in a stored run's config.

    Returns:
        The module's name, or None if the name selects a registered backend, one of jaxrl's own
        environments or a library that jaxrl supports.
    """
    if is_object_text(name):
        return "__main__" if find_script_member(name) else None
    prefix, env_id = _split_name(name)
    if not prefix:
        known_id = _match_id(env_id, list(_REGISTERING_MODULES))
        return _REGISTERING_MODULES[known_id] if known_id else None
    if find_backend(prefix) or prefix in _APPLICATION_MODULES:
        return None
    # The working directory is searched too, and a module there is not the library of that name.
    if prefix in _SUPPORTED_LIBRARIES and PathFinder.find_spec(prefix, [os.getcwd()]) is None:
        return None
    return prefix


def _find_import_name(constructor: object) -> str | None:
    """A class's name may select a registered id instead, which has its own arguments."""
    if name := find_import_name(constructor):
        with contextlib.suppress(UserError):
            return name if resolve_env_name(name).canonical == name else None
    return None


def _find_gymnasium_name(env: object) -> str | None:
    """Names an instance that `gymnasium.make` built from one of its own ids, and nothing else."""
    spec = env.unwrapped.spec if isinstance(env, gymnasium.Env) else None
    if spec is None or spec.id not in gymnasium.registry:
        return None
    if not str(gymnasium.registry[spec.id].entry_point).startswith("gymnasium."):
        return None
    with gymnasium.make(spec.id) as default_env:
        is_default = Fingerprint(default_env).digest == Fingerprint(env).digest
    return f"gymnasium:{spec.id}" if is_default else None


def _split_name(name: str) -> tuple[str, str]:
    prefix, _, env_id = name.strip().rpartition(":")
    return prefix.removeprefix("./").removesuffix(".py"), env_id


def _resolve_unprefixed(name: str) -> EnvName:
    if known_id := _match_id(name, list(_REGISTERING_MODULES)):
        return resolve_env_name(f"{_REGISTERING_MODULES[known_id]}:{known_id}")
    games = ATARI.list_ids()
    envpool_ids = ENVPOOL.list_ids()
    gymnasium_ids = list_gymnasium_ids(excluded_packages=("ale_py",))  # EnvPool plays Atari
    game = _match_id(name, games)
    envpool_id = _match_id(name, envpool_ids)
    gymnasium_id = _match_id(name, gymnasium_ids)
    if game and (other_id := envpool_id or gymnasium_id):
        raise UserError(
            f"The environment name {name!r} is ambiguous. Use {game} for the Atari game, or "
            f"{other_id} for the other task of that name."
        )
    if game:
        return EnvName(ATARI, game, game)
    if envpool_id:
        return EnvName(ENVPOOL, envpool_id, envpool_id)
    if gymnasium_id:
        return EnvName(GYMNASIUM, gymnasium_id, f"gymnasium:{gymnasium_id}")
    ale_id = _ALE_ID.fullmatch(name)
    if ale_id and (game := _match_id(ale_id["v5_game"] or ale_id["game"], games)):
        return _resolve_ale_id(game.removesuffix("-v5"), ale_id["variant"], ale_id["version"])

    if "minatar" in name.lower():
        suggestion = " MinAtar's games are named like gymnax:Breakout-MinAtar."
    elif _match_id(name, PGX.list_ids()):
        suggestion = " It is a two-player game, which alphazero plays."
    else:
        common_names = [*(game.removesuffix("-v5") for game in games), *gymnasium_ids]
        suggestion = format_suggestion(name, common_names) or format_suggestion(name, envpool_ids)
    raise UserError(f"Unknown environment {name!r}.{suggestion or ' For your own, use module:Id.'}")


def _resolve_in_backend(prefix: str, backend: Backend, name: str) -> EnvName:
    ids = backend.list_ids()
    env_id = _match_id(name, ids)
    if backend is PGX:
        env_id = env_id or _match_id(name.replace("4", "four"), ids)
    if env_id:
        prefix = prefix.lower() if is_built_in_prefix(prefix) else prefix
        return EnvName(backend, env_id, f"{prefix}:{env_id}")
    suggestion = format_suggestion(name, ids)
    if not suggestion and len(ids) <= _MAX_LISTED_IDS:
        suggestion = f" It has: {', '.join(ids)}."
    noun = "two-player game" if backend.is_two_player else "environment"
    raise UserError(f"{backend.name} has no {noun} {name!r}.{suggestion}")


def _resolve_in_module(module_name: str, module: ModuleType, name: str) -> EnvName:
    # A run may name jaxrl's own modules without consent, so it cannot call their functions.
    if name in list_functions(module) and get_env_module(f"{module_name}:{name}"):
        return EnvName(GYMNASIUM, f"{module_name}:{name}", f"{module_name}:{name}")
    jax_classes = [
        member_name
        for member_name, member in vars(module).items()
        if isinstance(member, type) and hasattr(member, "step_env")
    ]
    if class_name := _match_id(name, jax_classes):
        return EnvName(GYMNAX, f"{module_name}:{class_name}", f"{module_name}:{class_name}")
    # Gymnasium's and ALE's own ids are excluded, or they would shadow a user's FrozenLake or Pong.
    excluded_packages = ("gymnasium.",) if module_name == "ale_py" else ("gymnasium.", "ale_py")
    ids = [*list_gymnasium_ids(excluded_packages), *get_gym_specs()]
    constructors = list_constructors(module)
    # A registered id takes precedence over a class of the same name, since it has a time limit.
    env_id = _match_id(name, ids) or _match_id(name, constructors)
    if not env_id:
        suggestion = format_suggestion(
            name, [*ids, *constructors, *jax_classes, *list_functions(module)]
        )
        raise UserError(f"{module_name} has no environment {name!r}.{suggestion}")
    return EnvName(GYMNASIUM, f"{module_name}:{env_id}", f"{module_name}:{env_id}")


def _resolve_ale_id(game: str, variant: str | None, version: str | None) -> EnvName:
    """Maps one of ALE's ids to EnvPool's game under the protocol that the id stands for."""
    if version is None:
        overrides = {"sticky_actions": 0.25, "noop_max": 1, "full_action_space": False}
        return EnvName(ATARI, f"{game}-v5", f"ALE/{game}-v5", overrides)
    if variant is None:
        raise UserError(
            f"{game}-v{version} skips a random number of frames, which EnvPool cannot do. "
            f"Use {game}, ALE/{game}-v5 or {game}NoFrameskip-v{version}."
        )
    variant = "NoFrameskip" if variant.lower() == "noframeskip" else "Deterministic"
    overrides = {"sticky_actions": 0.25 if version == "0" else 0.0, "full_action_space": False}
    return EnvName(ATARI, f"{game}-v5", f"{game}{variant}-v{version}", overrides)


def _match_id(name: str, ids: Sequence[str]) -> str | None:
    """Returns the newest id that `name` spells, in any case and spacing."""
    if name in ids:
        return name
    base, version = _parse_id(name)
    versions = {}
    for env_id in ids:
        id_base, id_version = _parse_id(env_id)
        if id_base == base and version in (None, id_version):
            versions[env_id] = id_version or 0
    return max(versions, key=versions.__getitem__, default=None)


def _parse_id(env_id: str) -> tuple[str, int | None]:
    base, *version = re.split(r"[-_]v(\d+)$", env_id.lower())
    return re.sub(r"[-_ ]", "", base), int(version[0]) if version else None
