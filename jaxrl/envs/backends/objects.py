"""The backends of environments that are given as Python objects: factories and instances.

An instance is a template. Training and evaluation step deep copies of it, and only one that cannot
be copied is stepped itself.
"""

import contextlib
from functools import partial

from gymnasium.vector import VectorEnv

from jaxrl.envs.backends.base import Backend, EnvRequest, Simulators
from jaxrl.envs.backends.gymnasium import call_constructor, claim_env, make_python_simulators
from jaxrl.envs.backends.vector import VectorEnvAdapter
from jaxrl.envs.fingerprint import has_env_methods
from jaxrl.envs.pure import GymnaxEnv
from jaxrl.envs.references import ObjectReference
from jaxrl.errors import UserError


def make_object_backend(reference: ObjectReference) -> Backend:
    """Returns the backend that builds copies of `reference.target`."""
    target = reference.target
    if hasattr(target, "step_env"):
        return Backend(reference, list, partial(_make_jax_env, reference), is_jax_native=True)
    if not has_env_methods(type(target)):
        return Backend(reference, list, partial(_call_factory, reference), applies_wrappers=True)
    is_exclusive = not reference.template.is_copyable
    num_envs = 1 if is_exclusive else None
    if isinstance(target, VectorEnv):
        num_envs = target.num_envs
    return Backend(
        reference,
        list,
        partial(_adapt_instance, reference),
        applies_wrappers=True,
        num_envs=num_envs,
        is_exclusive=is_exclusive,
    )


def _make_jax_env(reference: ObjectReference, request: EnvRequest) -> GymnaxEnv:
    simulator = reference.target() if isinstance(reference.target, type) else reference.target
    return GymnaxEnv.from_request(simulator, simulator.default_params, request)


def _call_factory(reference: ObjectReference, request: EnvRequest) -> Simulators:
    envs = (call_constructor(reference.target, kwargs) for kwargs in request.kwargs)
    return make_python_simulators(envs, request)


def _adapt_instance(reference: ObjectReference, request: EnvRequest) -> Simulators:
    if any(request.kwargs):
        raise UserError(
            "An instance takes no --env-kwargs. Pass its class, or a function that builds it."
        )
    template = reference.template
    envs = map(template.make_copy, request.seeds)
    if not template.is_copyable:
        envs = (template.env for _ in request.seeds)
    if not isinstance(template.env, VectorEnv):
        return make_python_simulators(envs, request, closes_envs=template.is_copyable)
    with contextlib.ExitStack() as cleanup:
        resources = cleanup.enter_context(contextlib.ExitStack())
        env = next(envs)
        claim_env(env, resources)
        if template.is_copyable:
            resources.callback(env.close)
        simulators = VectorEnvAdapter(env, request, resources)
        cleanup.pop_all()
    return simulators
