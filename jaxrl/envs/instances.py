"""Copying an environment that a user has already built."""

import copy
import io
import pickle
from types import FunctionType, GeneratorType
from typing import Any

import numpy as np
from gymnasium.utils import EzPickle
from gymnasium.vector import SyncVectorEnv, VectorEnv

from jaxrl.envs.fingerprint import Fingerprint, RandomGenerator


class EnvTemplate:
    """An instance from which training and evaluation take deep copies, if those are faithful.

    Args:
        instance: An environment or a vector environment.

    Attributes:
        env: The instance. For a `SyncVectorEnv` of equal environments it is the first of those,
            whose copies need no vector environment, whatever its autoreset mode.
        is_copyable: Whether a deep copy is the same task, and independent of the original.
    """

    def __init__(self, instance: Any) -> None:
        self.env = instance
        if type(instance) is SyncVectorEnv:
            digests = {Fingerprint(env).digest for env in instance.envs}
            if len(digests) == 1 and _is_copyable(instance.envs[0], Fingerprint(instance.envs[0])):
                self.env = instance.envs[0]
        self._fingerprint = Fingerprint(self.env)
        self.is_copyable = _is_copyable(self.env, self._fingerprint)

    def make_copy(self, seed: int) -> Any:
        """Returns a copy with new generators, in case `reset(seed=...)` does not seed them."""
        generators = self._fingerprint.generators
        seeds = np.random.default_rng(seed).integers(2**32, size=len(generators)).tolist()
        replacements = {
            id(generator): _make_generator(generator, generator_seed)
            for generator, generator_seed in zip(generators, seeds, strict=True)
        }
        return _copy_env(self.env, self._fingerprint, replacements)


class _HandleFinder(pickle.Pickler):
    """Visits what `deepcopy` would, and raises at an object that has a finalizer.

    A copy of such an object shares its pipe or connection, and would close that when it is freed.
    """

    def persistent_id(self, obj: Any) -> str | None:
        if isinstance(obj, type | FunctionType) or hasattr(type(obj), "__deepcopy__"):
            return "not visited"
        if isinstance(obj, GeneratorType) and obj.gi_frame is None:
            return "exhausted"
        if hasattr(type(obj), "__del__") and not isinstance(obj, VectorEnv):
            raise TypeError(f"{type(obj).__name__} owns a resource.")
        return None


def _is_copyable(env: Any, original: Fingerprint) -> bool:
    """A copy may lose attributes, as with `EzPickle`, or hold a closure over the original."""
    try:
        _HandleFinder(io.BytesIO()).dump(env)
        duplicate = Fingerprint(_copy_env(env, original, {}))
    except Exception:  # an attribute may refuse in any way
        return False
    is_independent = set(map(id, original.envs)).isdisjoint(map(id, duplicate.envs))
    return is_independent and duplicate.digest == original.digest


def _copy_env(env: Any, fingerprint: Fingerprint, copies_by_id: dict[int, Any]) -> Any:
    # `gymnasium.make_vec` leaves an exhausted generator here, which `deepcopy` refuses.
    env_fns = getattr(getattr(env, "unwrapped", None), "env_fns", None)
    copies_by_id[id(env_fns)] = env_fns
    duplicate = copy.deepcopy(env, copies_by_id)
    for part in fingerprint.envs:  # `gymnasium.make` sets the spec, which `EzPickle` would drop
        if isinstance(part, EzPickle) and "spec" in vars(part) and id(part) in copies_by_id:
            copies_by_id[id(part)].spec = vars(part)["spec"]
    return duplicate


def _make_generator(template: RandomGenerator, seed: int) -> RandomGenerator:
    if isinstance(template, np.random.Generator):
        return np.random.default_rng(seed)
    return type(template)(seed)
