import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from helpers import assert_trees_equal
from stateful_networks import FEATURES, MOMENTUM, LinenTorso, NNXTorso

from jaxrl import QNetwork
from jaxrl.agents.forward import TrainingNetwork, apply_network, depends_on_mode, init_network

KEY = jax.random.key(0)
INPUTS = np.array([[1.0, 2.0], [3.0, 10.0], [5.0, 0.0]], np.float32)


class AttributeTorso(nn.Module):
    training: bool = True

    def setup(self):
        self.torso = LinenTorso()

    def __call__(self, x):
        return self.torso(x, self.training)


class UnsetAttributeTorso(AttributeTorso):
    training: bool | None = None


class FalseAttributeTorso(AttributeTorso):
    training: bool = False


class NNXTorsoWithArguments(NNXTorso):
    def __call__(self, x, training, rngs):
        x = self.layers.layers[0](self.norm(x, use_running_average=not training))
        return nnx.Dropout(0.5)(x, deterministic=not training, rngs=rngs)


def make_sequential(use_running_average=None, deterministic=None):
    norm = nn.BatchNorm(use_running_average, momentum=MOMENTUM)
    return nn.Sequential([norm, nn.Dense(FEATURES), nn.Dropout(0.5, deterministic=deterministic)])


NETWORKS = {
    "argument": LinenTorso,
    "attribute": AttributeTorso,
    "unset attribute": UnsetAttributeTorso,
    "attribute with a false default": FalseAttributeTorso,
    "unset flags": make_sequential,
    "constant flags": lambda: make_sequential(use_running_average=False, deterministic=False),
    "remat": nn.remat(LinenTorso),
    "linen torso": lambda: QNetwork(LinenTorso(), 2, hidden_size=FEATURES),
    "nnx": lambda: NNXTorso(2, nnx.Rngs(0)),
    "nnx arguments": lambda: NNXTorsoWithArguments(2, nnx.Rngs(0)),
    "nnx class": lambda: nnx.bridge.to_linen(NNXTorso, 2),
    "nnx torso": lambda: QNetwork(NNXTorso(2, nnx.Rngs(0)), 2, hidden_size=FEATURES),
    "nnx layer": lambda: nn.Sequential([NNXTorso(2, nnx.Rngs(0))]),
}


@pytest.mark.parametrize("name", NETWORKS)
def test_training_updates_statistics_and_drops_out_and_evaluation_does_neither(name):
    network = NETWORKS[name]()
    variables = init_network(network, KEY, INPUTS[:1])
    bound = TrainingNetwork(network, variables, KEY)
    first_outputs = bound(INPUTS)
    assert not np.allclose(first_outputs, bound(INPUTS))
    assert_trees_equal(first_outputs, TrainingNetwork(network, variables, KEY)(INPUTS))

    mean, variance = jax.tree.leaves(bound.variables["batch_stats"])
    np.testing.assert_allclose(mean, 0.75 * INPUTS.mean(axis=0), rtol=1e-5)
    np.testing.assert_allclose(variance, 0.25 + 0.75 * INPUTS.var(axis=0), rtol=1e-5)
    assert jax.tree.structure(bound.variables) == jax.tree.structure(variables)

    outputs = apply_network(network, bound.variables, INPUTS)
    single_output = apply_network(network, bound.variables, INPUTS[1:2])
    np.testing.assert_allclose(single_output[0], outputs[1], atol=1e-6)
    assert not np.allclose(outputs, apply_network(network, variables, INPUTS))
    assert depends_on_mode(network, variables, INPUTS)


def test_an_explicit_evaluation_flag_freezes_a_layer():
    network = make_sequential(use_running_average=True, deterministic=True)
    variables = init_network(network, KEY, INPUTS)
    bound = TrainingNetwork(network, variables, KEY)
    assert_trees_equal(bound(INPUTS), apply_network(network, variables, INPUTS))
    assert_trees_equal(bound.variables, variables)


def test_any_stream_has_a_key_and_only_state_is_carried():
    class Counter(nn.Module):
        @nn.compact
        def __call__(self, x):
            for collection in ("counters", "constants"):
                count = self.variable(collection, "count", lambda: jnp.int32(0))
                if self.is_mutable_collection(collection) and not self.is_initializing():
                    count.value += 1
            self.sow("losses", "inputs", x)
            return nn.Dense(1)(x) + jax.random.normal(self.make_rng("latent"))

    variables = init_network(Counter(), KEY, INPUTS)
    bound = TrainingNetwork(Counter(), variables, KEY)
    assert not np.allclose(bound(INPUTS), bound(INPUTS))
    assert_trees_equal(bound.variables, {**variables, "counters": {"count": np.int32(2)}})


def test_an_nnx_instance_keeps_its_weights_and_has_methods_and_param_subclasses():
    class Adapted(nnx.Module):
        def __init__(self):
            self.scale = nnx.LoRAParam(jnp.float32(3))
            self.offset = jnp.ones(2)

        def __call__(self, x):
            return self.scale * x + self.offset

        def negate(self, x):
            return -self(x)

    network = Adapted()
    variables = init_network(network, KEY, INPUTS)
    assert variables["params"] == {"scale": 3}
    outputs = jax.jit(
        lambda variables: apply_network(network, variables, INPUTS, method="negate"),
    )(variables)
    assert_trees_equal(outputs, -(3 * INPUTS + 1))
    variables["params"]["scale"].delete()  # as donation does
    assert network.scale[...] == 3


def test_a_network_without_flags_or_state_does_not_depend_on_the_mode():
    network = nn.Dense(2)
    assert not depends_on_mode(network, init_network(network, KEY, INPUTS), INPUTS)
