"""Finding devices, and placing arrays and programs on them."""

import contextlib
from collections.abc import Callable
from functools import cache
from typing import Any

import jax

from jaxrl.errors import UserError
from jaxrl.ops.sharding import BATCH_AXIS

# One device, or a whole copy on each of several.
type Placement = jax.sharding.Sharding


def find_devices(kind: str, count: int = 1) -> list[jax.Device]:
    """Return the first `count` devices of a kind: `cpu`, `gpu`, `tpu`, or JAX's default, `auto`."""
    try:
        devices = jax.local_devices(backend=None if kind == "auto" else kind)
    except RuntimeError as error:
        if kind in ("auto", "cpu"):
            raise UserError(f"{error} If JAX_PLATFORMS is set, it should include cpu.") from error
        extra = "tpu" if kind == "tpu" else "cuda"
        raise UserError(
            f"JAX finds no {kind.upper()} device. In jaxrl's directory, "
            f'`pip install ".[{extra}]"` adds support; or use --device cpu.'
        ) from error
    if len(devices) < count:
        platform = devices[0].platform.upper()
        hint = f" To try it on a CPU, set JAX_NUM_CPU_DEVICES={count}." if platform == "CPU" else ""
        raise UserError(f"--devices is {count}, and JAX finds {len(devices)} {platform}.{hint}")
    return devices[:count]


def make_placement(*devices: jax.Device) -> Placement:
    """Return the placement with a whole copy on each of `devices`."""
    if len(devices) == 1:
        return jax.sharding.make_single_device_sharding(devices[0])
    return jax.NamedSharding(jax.sharding.Mesh(devices, (BATCH_AXIS,)), jax.P())


def use_mesh(placement: Placement) -> contextlib.AbstractContextManager[Any]:
    """Return a context in which agents shard their batches over the devices of `placement`."""
    if isinstance(placement, jax.NamedSharding) and isinstance(placement.mesh, jax.sharding.Mesh):
        return jax.set_mesh(placement.mesh)
    return contextlib.nullcontext()


@cache
def jit_with_placement(
    function: Callable[..., Any], placement: Placement, *static_names: str
) -> Any:
    """Compile `function` to create its results on `placement`, once for all runs of a process."""
    return jax.jit(function, static_argnames=static_names, out_shardings=placement)
