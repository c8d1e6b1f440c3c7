"""A trained policy as one file, which needs only JAX to run."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import jax

from jaxrl.algorithms.agent_builder import AgentFunction, get_agent_builder
from jaxrl.algorithms.builders import resolve_precision
from jaxrl.algorithms.registry import load_recipe
from jaxrl.api.load import PathLike, load_run
from jaxrl.config.base import Config
from jaxrl.config.fields import get_values
from jaxrl.envs.names import EnvLike
from jaxrl.envs.references import WrapperLike
from jaxrl.envs.spaces import make_observation_encoder
from jaxrl.errors import translate_write_errors
from jaxrl.networks.kernels import get_portable_precision
from jaxrl.ops.trees import index_tree
from jaxrl.runner.collect import make_dummy_timestep
from jaxrl.storage.files import check_replaceable, write_atomically
from jaxrl.types import EnvSpec, Tree

PLATFORMS = ("cpu", "cuda", "tpu")
_FUNCTION_NAMES = ("jaxrl_policy", "one")  # in exports of format 2, and of format 1


def export_policy(
    run_dir: PathLike,
    out: PathLike,
    *,
    checkpoint: str | int = "latest",
    env: EnvLike | None = None,
    wrappers: Sequence[WrapperLike] | None = None,
    agent: AgentFunction | None = None,
    trust_code: bool = False,
) -> jax.export.Exported:
    """Write a run's policy for `jax.export.deserialize`, as `jaxrl export` does.

    The exported function maps a batch of observations [B, ...] to the environment's own actions,
    without exploring. If the agent has a memory, it also takes each of its arrays [B, ...], and
    returns them after the actions.

    Args:
        run_dir: The run directory.
        out: The file to write. It may replace an earlier export, and no other file.
        checkpoint: `latest`, `best` by evaluation, or a step.
        env: The run's environment, if that cannot be imported, or another with the same spaces.
        wrappers: Replace the run's wrappers. Those that cannot be imported must be passed again.
        agent: The function that built the run's agent, if that cannot be imported by name.
        trust_code: Import the modules that the run names, though you did not train it here.

    Returns:
        The exported function.
    """
    path = Path(out).expanduser()
    check_replaceable(path, _is_own_export, "--out")
    config, _, policy = load_run(
        run_dir, checkpoint, agent, trust_code=trust_code, env=env, wrappers=wrappers
    )
    host_env = load_recipe(config.algorithm).probe_env(config, evaluation=True)
    precision = get_portable_precision(resolve_precision(config))
    portable_agent = get_agent_builder(config, agent)(
        replace(config, precision=precision), host_env.spec
    )
    scale_values = _get_value_scaler(config, host_env.spec)
    memory_arrays, memory_structure = jax.tree.flatten(portable_agent.init_memory(1, False))

    def jaxrl_policy(observation: Tree, *memory_arrays: jax.Array) -> Tree:
        """Act on a batch of one. Under `vmap`, no network has to handle a symbolic batch size."""
        timestep = make_dummy_timestep(host_env.spec, index_tree(scale_values(observation), None))
        memory = memory_structure.unflatten(index_tree(memory_arrays, None))
        action, memory, _ = portable_agent.act(
            policy, jax.random.key(0), timestep, memory, 0.0, False
        )
        action = host_env.action_codec.decode(action)
        return index_tree((action, *jax.tree.leaves(memory)) if memory_arrays else action, 0)

    (batch_size,) = jax.export.symbolic_shape("batch")
    inputs = jax.tree.map(
        lambda array: jax.ShapeDtypeStruct((batch_size, *array.shape[1:]), array.dtype),
        [make_dummy_timestep(host_env.spec).observation, *memory_arrays],
    )
    exported = jax.export.export(jax.jit(jax.vmap(jaxrl_policy)), platforms=PLATFORMS)(*inputs)
    with translate_write_errors(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, bytes(exported.serialize()))
    return exported


def _get_value_scaler(config: Config, spec: EnvSpec) -> Callable[[Tree], Tree]:
    """An unscaled image has the same shape and dtype as a scaled one, so no caller would notice."""
    if spec.observation_space is None or config.behavior_version == 1:
        return lambda observation: observation
    layout = get_values(config).get("observation_layout", "auto")
    encoder = make_observation_encoder(spec.observation_space, layout, config.behavior_version)
    return encoder.scale_values


def _is_own_export(path: Path) -> bool:
    try:
        return jax.export.deserialize(bytearray(path.read_bytes())).fun_name in _FUNCTION_NAMES
    except Exception:  # parsing any other file may fail in any way
        return False
