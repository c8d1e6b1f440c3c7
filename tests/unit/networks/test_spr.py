import jax
import numpy as np
import pytest

from jaxrl import CompactTorso, ImplicitQuantileNetwork, QNetwork, VectorTorso
from jaxrl.networks.spr import SPRNetwork, rescale_latent

KEY = jax.random.key(0, impl="unsafe_rbg")  # quickest to compile


def test_each_latent_state_is_rescaled_separately():
    latent = np.float32([[[1, 2], [3, 5]], [[7, 7], [7, 7]]])
    expected = [[[0, 0.25], [0.5, 1]], [[0, 0], [0, 0]]]
    np.testing.assert_allclose(rescale_latent(latent), expected, atol=1e-5)


def test_outputs_projections_and_predictions_match_numpy():
    network = SPRNetwork(QNetwork(VectorTorso(6), num_actions=3, hidden_size=4))
    rng = np.random.default_rng(0)
    observation = rng.normal(size=(2, 5))
    actions = np.array([[0, 2], [1, 1]])
    shapes = jax.eval_shape(network.init, KEY, observation)["params"]
    params = jax.tree.map(lambda leaf: rng.normal(size=leaf.shape), shapes)

    def apply_dense(layer, x):
        return x @ layer["kernel"].T + layer["bias"]

    def activate_and_rescale(x):
        x = x.clip(0) - x.clip(0).min(1, keepdims=True)
        return x / (x.max(1, keepdims=True) + 1e-5)

    q_params = params["network"]
    model = params["transition_model"]
    latent = activate_and_rescale(apply_dense(q_params["torso"]["MLP_0"]["Dense_0"], observation))
    projection = apply_dense(q_params["hidden"], latent)
    outputs = apply_dense(q_params["actions"], projection.clip(0))[..., None]
    predictions = []
    for action in actions.T:
        hidden = apply_dense(model["Dense_0"], latent)
        hidden += apply_dense(model["actions"], np.eye(3)[action])
        latent = activate_and_rescale(apply_dense(model["Dense_1"], hidden.clip(0)))
        predictions.append(
            apply_dense(params["predictor"], apply_dense(q_params["hidden"], latent))
        )

    @jax.jit
    def apply_methods(variables):
        return (
            network.apply(variables, observation),
            network.apply(variables, observation, method="project_observation"),
            *network.apply(variables, observation, actions, method="predict_future"),
        )

    expected = (outputs, projection, outputs, np.stack(predictions, axis=1))
    for actual, value in zip(apply_methods({"params": params}), expected, strict=True):
        np.testing.assert_allclose(actual, value, atol=1e-4)


@pytest.mark.parametrize("network_class", [QNetwork, ImplicitQuantileNetwork])
def test_an_image_torso_gets_a_convolutional_transition_model(network_class):
    network = SPRNetwork(network_class(CompactTorso(), 3, dueling=True, noise_scale=0.5))
    params = jax.eval_shape(network.init, KEY, np.zeros((1, 42, 42, 1), np.uint8))["params"]
    assert params["transition_model"]["Conv_0"]["kernel"].shape == (3, 3, 32, 32)
    assert params["predictor"]["kernel"].shape == (1024, 1024)
