"""Action distributions, parameterised by a network's outputs."""

from typing import NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.types import Array

_MAX_MASKED_LOGIT = -1e9  # finite, so that entropies and gradients are finite
_LOG_SQRT_2_PI = 0.5 * np.log(2 * np.pi)


class Distribution(Protocol):
    """A batch of B distributions over actions."""

    def sample(self, key: jax.Array) -> jax.Array:
        """Returns random actions, [B, ...]."""

    def mode(self) -> jax.Array:
        """Returns the most probable actions, [B, ...]."""

    def log_prob(self, action: Array) -> jax.Array:
        """Returns the log-probability or log-density [B] of `action` [B, ...]."""

    def entropy(self) -> jax.Array:
        """Returns the entropy in nats, [B]."""


class Categorical(NamedTuple):
    """A `Distribution` over discrete actions [B].

    Attributes:
        log_probs: Normalised log-probabilities, [A, B]. The action axis is first because a CPU
            reduces a short last axis slowly.
    """

    log_probs: jax.Array

    def sample(self, key: jax.Array) -> jax.Array:
        return jax.random.categorical(key, self.log_probs, axis=0)

    def mode(self) -> jax.Array:
        return jnp.argmax(self.log_probs, axis=0)

    def log_prob(self, action: Array) -> jax.Array:
        is_selected = jax.nn.one_hot(action, len(self.log_probs), dtype=bool, axis=0)
        return jnp.sum(self.log_probs, axis=0, where=is_selected)

    def entropy(self) -> jax.Array:
        return -jnp.sum(jnp.exp(self.log_probs) * self.log_probs, axis=0)


class MultiCategorical(NamedTuple):
    """A `Distribution` over multi-discrete actions [B, len(parts)].

    Attributes:
        parts: An independent distribution for each component of the action.
    """

    parts: tuple[Categorical, ...]

    def sample(self, key: jax.Array) -> jax.Array:
        keys = jax.random.split(key, len(self.parts))
        samples = [part.sample(keys[index]) for index, part in enumerate(self.parts)]
        return jnp.stack(samples, axis=-1)

    def mode(self) -> jax.Array:
        return jnp.stack([part.mode() for part in self.parts], axis=-1)

    def log_prob(self, action: Array) -> jax.Array:
        log_probs = [part.log_prob(action[:, index]) for index, part in enumerate(self.parts)]
        return jnp.stack(log_probs).sum(axis=0)

    def entropy(self) -> jax.Array:
        return jnp.stack([part.entropy() for part in self.parts]).sum(axis=0)


class Gaussian(NamedTuple):
    """A `Distribution` over continuous actions [B, A], with diagonal covariance.

    Attributes:
        mean: Means, [B, A].
        log_std: Logarithms of the standard deviations, [B, A].
    """

    mean: jax.Array
    log_std: jax.Array

    def sample(self, key: jax.Array) -> jax.Array:
        return self.mean + jnp.exp(self.log_std) * jax.random.normal(key, self.mean.shape)

    def mode(self) -> jax.Array:
        return self.mean

    def log_prob(self, action: Array) -> jax.Array:
        z_score = (action - self.mean) * jnp.exp(-self.log_std)
        return -jnp.sum(0.5 * z_score**2 + self.log_std + _LOG_SQRT_2_PI, axis=-1)

    def entropy(self) -> jax.Array:
        return jnp.sum(0.5 + self.log_std + _LOG_SQRT_2_PI, axis=-1)


class Mixed(NamedTuple):
    """A `Distribution` over actions [B, P + C]: P choices as floats, then C continuous values.

    Attributes:
        discrete: The distribution of the choices.
        continuous: The independent distribution of the continuous values.
    """

    discrete: MultiCategorical
    continuous: Gaussian

    def sample(self, key: jax.Array) -> jax.Array:
        discrete_key, continuous_key = jax.random.split(key)
        return jnp.hstack(
            [self.discrete.sample(discrete_key), self.continuous.sample(continuous_key)]
        )

    def mode(self) -> jax.Array:
        return jnp.hstack([self.discrete.mode(), self.continuous.mode()])

    def log_prob(self, action: Array) -> jax.Array:
        choices, values = jnp.split(action, [len(self.discrete.parts)], axis=-1)
        return self.discrete.log_prob(choices.astype(int)) + self.continuous.log_prob(values)

    def entropy(self) -> jax.Array:
        return self.discrete.entropy() + self.continuous.entropy()


def categorical(
    logits: Array, legal: Array | None = None, parts: tuple[int, ...] = ()
) -> Categorical | MultiCategorical:
    """Builds a distribution over discrete or multi-discrete actions.

    Args:
        logits: Unnormalised log-probabilities, [B, A].
        legal: Boolean action mask, [B, A], or None if every action is legal.
        parts: The number of choices in each component of a multi-discrete action, which sum to A.

    Returns:
        A `MultiCategorical` if `parts` is given, and otherwise a `Categorical`.
    """
    if legal is not None:
        logits = mask_logits(logits, legal)
    logits_by_part = jnp.split(logits.T, np.cumsum(parts, dtype=int)[:-1])
    distributions = tuple(Categorical(jax.nn.log_softmax(x, axis=0)) for x in logits_by_part)
    return MultiCategorical(distributions) if parts else distributions[0]


def gaussian(outputs: Array, legal: None = None) -> Gaussian:
    """Builds a distribution over continuous actions.

    Args:
        outputs: The means followed by the log standard deviations, [B, 2 * A].
        legal: Unused. Agents call `gaussian` and `categorical` with the same arguments.

    Returns:
        The distribution.
    """
    mean, log_std = jnp.split(outputs, 2, axis=-1)
    return Gaussian(mean=mean, log_std=log_std)


def mixed(outputs: Array, legal: Array | None = None, *, parts: tuple[int, ...]) -> Mixed:
    """Builds a distribution over actions that have both discrete and continuous parts.

    Args:
        outputs: The logits [B, sum(parts)], followed by the outputs [B, 2 * C] of `gaussian`.
        legal: Boolean mask of the choices, [B, sum(parts)], or None if every choice is legal.
        parts: The number of choices in each discrete part.

    Returns:
        The distribution.
    """
    logits, gaussian_outputs = jnp.split(outputs, [sum(parts)], axis=-1)
    discrete = categorical(logits, legal, parts)
    assert isinstance(discrete, MultiCategorical)
    return Mixed(discrete, gaussian(gaussian_outputs))


def mask_logits(logits: Array, legal: Array) -> jax.Array:
    """Gives illegal actions a finite logit whose softmax probability is zero.

    Args:
        logits: Unnormalised log-probabilities, [..., A].
        legal: Boolean action mask, [..., A].

    Returns:
        The masked logits, [..., A].
    """
    # Logits that are Q-values can be below any fixed constant.
    min_legal_logit = jnp.where(legal, logits, 0.0).min(axis=-1, keepdims=True)
    masked_logit = jnp.minimum(_MAX_MASKED_LOGIT, 2 * jax.lax.stop_gradient(min_legal_logit))
    return jnp.where(legal, logits, masked_logit)


def squash_sample(distribution: Gaussian, sample: Array) -> tuple[jax.Array, jax.Array]:
    """Maps a Gaussian sample into (-1, 1) with tanh (Haarnoja et al. 2018, appendix C).

    Args:
        distribution: The distribution that `sample` was drawn from.
        sample: Unbounded actions, [B, A].

    Returns:
        The bounded actions [B, A] and their log-density [B].
    """
    # log(1 - tanh(x) ** 2), in a form that is finite where tanh rounds to 1.
    log_derivative = 2 * (np.log(2) - sample - jax.nn.softplus(-2 * sample))
    return jnp.tanh(sample), distribution.log_prob(sample) - log_derivative.sum(axis=-1)
