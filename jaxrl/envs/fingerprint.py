"""Hashes of the code and the data that define a Python object.

A run records one for an environment or a wrapper that has no importable name. The hash must differ
between tasks, and be the same in each process that builds the same task.
"""

import dis
import hashlib
import inspect
import random
import sys
from collections import deque
from collections.abc import Iterable, Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np
from gymnasium.vector import AsyncVectorEnv

from jaxrl.errors import UserError

DIGEST_LENGTH = 12

type RandomGenerator = np.random.Generator | np.random.RandomState | random.Random

# Gymnasium fills these in when they are first used.
_CACHE_ATTRIBUTES = ("_np_random_seed", "_cached_spec", "low_repr", "high_repr")
_EPISODE_METHODS = ("reset", "step", "render", "close")


class Fingerprint:
    """The hash of an object and of everything that it refers to.

    Importable functions and classes count by name, and others by their code and the variables that
    it reads. The state of an episode does not count, so using an environment keeps its hash.

    Attributes:
        digest: The hash, in hexadecimal.
        envs: The environments that the object refers to, which may include itself.
        generators: The random number generators that it refers to.
    """

    def __init__(self, target: object) -> None:
        self.envs: list[object] = []
        self.generators: list[RandomGenerator] = []
        # Each object is kept beside its hash, so that no other one reuses its id.
        self._hashes: dict[int, tuple[object, str]] = {}
        try:
            self.digest = self._hash_value(target)[:DIGEST_LENGTH]
        except RecursionError:
            raise UserError(
                f"The attributes of {type(target).__name__} are nested too deeply. Pass a function "
                "that builds it, from the top level of a module."
            ) from None

    def _hash_value(self, value: object) -> str:
        if value is None or isinstance(value, (int, float, str)):
            return repr(value)
        if isinstance(value, np.random.Generator | np.random.RandomState | random.Random):
            self.generators.append(value)
            return repr(None)  # which it may be until the first reset
        if isinstance(value, bytes | bytearray):
            return hashlib.sha256(value).hexdigest()
        if id(value) not in self._hashes:
            self._hashes[id(value)] = (value, "cycle")
            hashes = [self._hash_value(part) for part in self._list_parts(value)]
            self._hashes[id(value)] = (value, self._hash_value(repr(hashes).encode()))
        _, value_hash = self._hashes[id(value)]
        return value_hash

    def _list_parts(self, value: Any) -> Iterable[object]:
        match value:
            case list() | tuple():
                return value
            case dict():
                return value.items()
            case set() | frozenset():
                return sorted(map(self._hash_value, value))
            case np.ndarray():
                content = value.tolist() if value.dtype.hasobject else value.tobytes()
                return [value.shape, str(value.dtype), content]
            case ModuleType():
                return [value.__name__]
            case type() | FunctionType() | CodeType() | property() | staticmethod() | classmethod():
                return _list_code_parts(value)
            case deque():  # a history, such as of episode returns
                return [value.maxlen]
            case AsyncVectorEnv():  # its environments are in other processes
                self.envs.append(value)
                return [type(value), value.env_fns]
        if has_env_methods(type(value)) and hasattr(value, "__dict__"):
            self.envs.append(value)
            return [type(value), _get_parameters(value)]
        return [type(value), _get_state(value)]


def has_env_methods(env_type: type) -> bool:
    """Returns whether a class has an environment's `reset` and `step`."""
    return hasattr(env_type, "reset") and hasattr(env_type, "step")


def is_importable(member: Any) -> bool:
    """Returns whether another process finds this function or class by its module and name."""
    module_name = getattr(member, "__module__", "")
    found = getattr(sys.modules.get(module_name), getattr(member, "__qualname__", ""), None)
    return found is member and module_name not in ("__main__", "__mp_main__")


def _list_code_parts(value: Any) -> Iterable[object]:
    """File names and line numbers are left out, since any edit to a script may change them."""
    match value:
        case CodeType():
            return [value.co_code, value.co_consts, value.co_names]
        case property():
            return [value.fget]
        case staticmethod() | classmethod():
            return [value.__func__]
        case type() if getattr(value, "__module__", "builtins") == "builtins":
            return [value.__qualname__]
        case _ if is_importable(value):
            return [value.__module__, value.__qualname__]
        case type():
            members = {
                name: member
                for name, member in sorted(vars(value).items())
                if not name.startswith("__") or isinstance(member, FunctionType)
            }
            return [value.__name__, value.__bases__, members]
    global_names = sorted(_find_names(value.__code__, "LOAD_GLOBAL"))
    return [
        value.__code__,
        value.__defaults__,
        value.__kwdefaults__,
        [cell.cell_contents for cell in value.__closure__ or ()],
        [value.__globals__.get(name) for name in global_names],
    ]


def _get_state(value: object) -> object:
    """Returns what `copy` would copy, or else the object's attributes."""
    if type(value).__name__ == "MjData":  # MuJoCo's simulation state
        return None
    try:
        reduced = value.__reduce_ex__(4)
    except Exception:  # a handle, such as a socket, may refuse in any way
        return getattr(value, "__dict__", None)
    if isinstance(reduced, str):  # the name of a global, which may wrap a function
        return [reduced, getattr(value, "__wrapped__", None)]
    function, arguments, state, *_ = (*reduced, None)
    return [function, arguments, _remove_caches(state) if isinstance(state, dict) else state]


def _get_parameters(env: object) -> dict[str, object]:
    """Returns the attributes except those that episodes assign and no constructor takes."""
    constructor_names = {
        name
        for constructor in _find_methods(type(env), "__init__")
        for name in inspect.signature(constructor).parameters
    }
    state_names = _find_assigned_attributes(type(env))
    return {
        name: value
        for name, value in sorted(_remove_caches(vars(env)).items())
        if name not in state_names or name.lstrip("_") in constructor_names
    }


def _remove_caches(attributes: dict[Any, object]) -> dict[Any, object]:
    return {name: value for name, value in attributes.items() if name not in _CACHE_ATTRIBUTES}


def _find_assigned_attributes(env_type: type) -> set[str]:
    """Returns the attributes that `_EPISODE_METHODS`, or the methods that they call, assign."""
    assigned_names = set()
    visited_names = {"__init__"}
    pending_names = set(_EPISODE_METHODS)
    while pending_names:
        name = pending_names.pop()
        visited_names.add(name)
        for method in _find_methods(env_type, name):
            assigned_names |= _find_names(method.__code__, "STORE_ATTR")
            pending_names |= _find_names(method.__code__, "LOAD_ATTR") - visited_names
    return assigned_names


def _find_methods(env_type: type, name: str) -> Iterator[FunctionType]:
    for base in env_type.__mro__:
        if isinstance(method := vars(base).get(name), FunctionType):
            yield inspect.unwrap(method)


def _find_names(code: CodeType, operation: str) -> set[str]:
    """Returns the arguments of the instructions `operation`, in nested functions too."""
    names = {each.argval for each in dis.get_instructions(code) if each.opname == operation}
    nested_codes = [constant for constant in code.co_consts if isinstance(constant, CodeType)]
    return names.union(*(_find_names(nested, operation) for nested in nested_codes))
