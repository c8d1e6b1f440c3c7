"""The `environment` entry of config.json, with which a policy acts without its environment."""

import math
from dataclasses import fields
from pathlib import Path
from typing import Any

import jax
import numpy as np
from gymnasium import spaces

from jaxrl.storage.files import CorruptFileError, read_json
from jaxrl.types import EnvSpec, Tree


def encode_env_spec(spec: EnvSpec) -> dict[str, Any]:
    """Return `spec` as JSON, with its declared spaces."""
    return {field.name: getattr(spec, field.name) for field in fields(spec)} | {
        "frame": _encode_frame(spec.frame),
        "observation_space": _encode_space(spec.observation_space),
        "action_space": _encode_space(spec.action_space),
    }


def read_env_spec(run_dir: Path) -> EnvSpec | None:
    """Return the spec that a run was trained for, or None if it records no declared spaces."""
    path = run_dir / "config.json"
    try:
        content = read_json(path).get("environment", {})
        if not content.get("observation_space"):
            return None
        values: dict[str, Any] = {name: _convert_lists(value) for name, value in content.items()}
        values |= {
            "frame": _decode_frame(content["frame"]),
            "observation_space": _decode_space(content["observation_space"]),
            "action_space": _decode_space(content["action_space"]),
        }
        return EnvSpec(**values)
    except (AssertionError, AttributeError, KeyError, TypeError, ValueError) as error:
        raise CorruptFileError(f"{path} has an invalid `environment`: {error!r}.") from error


def _encode_frame(frame: Tree) -> dict[str, Any] | None:
    match frame:
        case None:
            return None
        case dict():
            return {"items": [[name, _encode_frame(part)] for name, part in frame.items()]}
        case tuple() | list():
            return {"parts": [_encode_frame(part) for part in frame]}
        case jax.ShapeDtypeStruct():
            return {"shape": frame.shape, "dtype": str(frame.dtype)}
    return {"repr": repr(frame)}  # no Gymnasium space has such a pytree, so it is never decoded


def _decode_frame(content: Any) -> Tree:
    match content:
        case None:
            return None
        case {"items": items}:
            return {name: _decode_frame(part) for name, part in items}
        case {"parts": parts}:
            return tuple(map(_decode_frame, parts))
    return jax.ShapeDtypeStruct(content["shape"], content["dtype"])


def _encode_space(space: spaces.Space | None) -> dict[str, Any] | None:
    match space:
        case None:
            return None
        case spaces.Dict():  # as pairs, which keep the order and the type of the keys
            items = [[name, _encode_space(part)] for name, part in space.items()]
            return {"type": "Dict", "items": items}
        case spaces.Tuple():
            return {"type": "Tuple", "parts": [_encode_space(part) for part in space]}
        case spaces.Discrete():
            content = {"type": "Discrete", "n": int(space.n), "start": int(space.start)}
        case spaces.MultiDiscrete():
            content = {
                "type": "MultiDiscrete",
                "nvec": space.nvec.tolist(),
                "start": space.start.tolist(),
            }
        case spaces.MultiBinary():
            content = {"type": "MultiBinary"}
        case spaces.Box():
            content = {
                "type": "Box",
                "low": _encode_bound(space.low),
                "high": _encode_bound(space.high),
            }
        case _:  # a mask's space may be anything, because nothing reads it
            return {"type": "Space"}
    return content | {"shape": space.shape, "dtype": str(space.dtype)}


def _decode_space(content: dict[str, Any]) -> spaces.Space:
    match content["type"]:
        case "Dict":
            return spaces.Dict([(name, _decode_space(part)) for name, part in content["items"]])
        case "Tuple":
            return spaces.Tuple(map(_decode_space, content["parts"]))
        case "Discrete":
            return spaces.Discrete(content["n"], start=content["start"])
        case "MultiDiscrete":
            return spaces.MultiDiscrete(content["nvec"], content["dtype"], start=content["start"])
        case "MultiBinary":
            return spaces.MultiBinary(content["shape"])
        case "Box":
            low = _decode_bound(content["low"], content["shape"], content["dtype"])
            high = _decode_bound(content["high"], content["shape"], content["dtype"])
            return spaces.Box(low, high, dtype=content["dtype"])
    return spaces.Space()


def _encode_bound(bound: np.ndarray) -> Any:
    """Return nested lists that broadcast to `bound`, so that an image's bound is one number."""
    for axis in range(bound.ndim):
        first_slice = bound[(slice(None),) * axis + (slice(1),)]
        if (bound == first_slice).all():
            bound = first_slice
    values = bound.item() if bound.size == 1 else bound.tolist()
    return jax.tree.map(lambda x: x if math.isfinite(x) else str(x), values)  # JSON has no infinity


def _decode_bound(values: Any, shape: list[int], dtype: str) -> np.ndarray:
    if 0 in shape:
        return np.zeros(shape, dtype)
    return np.broadcast_to(np.array(values, dtype), shape).copy()


def _convert_lists(value: Any) -> Any:
    return tuple(map(_convert_lists, value)) if isinstance(value, list) else value
