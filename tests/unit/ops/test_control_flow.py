import jax
import jax.numpy as jnp
import pytest

from jaxrl.ops.control_flow import apply_if, compute_if

PREDICATES = jnp.array([True, False])


@pytest.fixture(params=["cpu", "default"])
def _use_each_branch(request, monkeypatch):
    """Run the accelerators' branch on the CPU too."""

    def call_branch(*operands, **branches):
        return branches[request.param](*operands)

    monkeypatch.setattr(jax.lax, "platform_dependent", call_branch)


@pytest.mark.usefixtures("_use_each_branch")
def test_apply_if_changes_the_operand_only_if_the_predicate_holds():
    def increment_if(predicate):
        return apply_if(predicate, lambda tree: {"x": tree["x"] + 1}, {"x": jnp.int32(1)})["x"]

    assert [increment_if(predicate) for predicate in PREDICATES] == [2, 1]
    assert jax.vmap(increment_if)(PREDICATES).tolist() == [2, 1]


@pytest.mark.usefixtures("_use_each_branch")
def test_compute_if_returns_zeros_unless_the_predicate_holds():
    def fill_if(predicate):
        return compute_if(predicate, lambda: jnp.full(2, jnp.inf))

    expected = [[jnp.inf, jnp.inf], [0, 0]]
    assert [fill_if(predicate).tolist() for predicate in PREDICATES] == expected
    assert jax.vmap(fill_if)(PREDICATES).tolist() == expected
