"""Hyperparameter schedules, and the step counter that drives them.

Every field of a schedule is a pytree leaf, so `vmap` can sweep it. Steps are passed as floats,
because an int32 overflows in a long run.
"""

import math
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from flax import struct

from jaxrl.types import Array, Scalar

type Schedule = Scalar | Linear | Piecewise | StepDecay | Exponential | Complement | Periodic


class StepCounter(NamedTuple):
    """An exact on-device counter, past where int32 overflows and float32 stops incrementing.

    Attributes:
        millions: The count divided by one million, an int32 scalar.
        remainder: The count modulo one million, an int32 scalar.
    """

    millions: Array
    remainder: Array

    @classmethod
    def zero(cls) -> Self:
        """Returns a counter at zero."""
        return cls(millions=jnp.int32(0), remainder=jnp.int32(0))

    def add(self, increment: Array | int) -> Self:
        """Returns the counter increased by `increment`."""
        carry, remainder = jnp.divmod(self.remainder + increment, 1_000_000)
        return self._replace(millions=self.millions + carry, remainder=remainder)

    @property
    def value(self) -> jax.Array:
        """The count, rounded to float32."""
        return jnp.asarray(self.millions * 1e6 + self.remainder)


class Linear(struct.PyTreeNode):
    """A schedule that changes linearly and then stays constant.

    Attributes:
        start: The value at step 0.
        end: The value from `horizon` onward.
        horizon: Number of agent steps over which the value changes.
    """

    start: Scalar
    end: Scalar
    horizon: Scalar

    def __call__(self, steps: Scalar) -> jax.Array:
        progress = jnp.float32(steps) / jnp.maximum(self.horizon, 1e-9)
        remaining_fraction = jnp.maximum(1.0 - progress, 0.0)
        return self.end + (self.start - self.end) * remaining_fraction


class Piecewise(struct.PyTreeNode):
    """A schedule that interpolates linearly between points, and is constant outside them.

    Attributes:
        steps: The agent step of each point, ascending. A repeated step makes a discontinuity.
        values: The value at each point.
    """

    steps: tuple[Scalar, ...]
    values: tuple[Scalar, ...]

    def __call__(self, steps: Scalar) -> jax.Array:
        knots = jnp.array(self.steps, jnp.float32)
        values = jnp.array(self.values, jnp.float32)
        return jnp.where(steps >= knots[-1], values[-1], jnp.interp(steps, knots, values))


class StepDecay(struct.PyTreeNode):
    """A schedule that decays by a constant factor at regular intervals.

    Attributes:
        start: The value at step 0.
        factor: The multiplier applied after each period.
        period: Number of agent steps between decays.
    """

    start: Scalar
    factor: Scalar
    period: Scalar

    def __call__(self, steps: Scalar) -> jax.Array:
        return self.start * self.factor ** jnp.floor(jnp.float32(steps) / self.period)


class Exponential(struct.PyTreeNode):
    """A schedule that changes by a constant factor at each step and then stays constant.

    Attributes:
        start: The value at step 0, which is positive.
        end: The value from `horizon` onward, which is positive.
        horizon: Number of agent steps over which the value changes.
    """

    start: Scalar
    end: Scalar
    horizon: Scalar

    def __call__(self, steps: Scalar) -> jax.Array:
        remaining_fraction = Linear(1.0, 0.0, self.horizon)(steps)
        return self.end * (self.start / self.end) ** remaining_fraction


class Complement(struct.PyTreeNode):
    """One minus another schedule, for a discount factor whose horizon is scheduled.

    Attributes:
        schedule: The schedule to subtract from 1.
    """

    schedule: Schedule

    def __call__(self, steps: Scalar) -> jax.Array:
        return 1 - evaluate_schedule(self.schedule, steps)


class Periodic(struct.PyTreeNode):
    """A schedule that restarts at regular intervals.

    Attributes:
        schedule: The schedule of each period, in agent steps since the period began.
        period: Number of agent steps between restarts.
        delay: The agent step at which the first period begins.
        stop: There is no restart at or after this agent step.
    """

    schedule: Schedule
    period: Scalar
    delay: Scalar = 0.0
    stop: Scalar = math.inf

    def __call__(self, steps: Scalar) -> jax.Array:
        elapsed = jnp.maximum(jnp.float32(steps) - self.delay, 0.0)
        max_restart_count = jnp.maximum(jnp.ceil((self.stop - self.delay) / self.period) - 1, 0)
        restart_count = jnp.minimum(elapsed // self.period, max_restart_count)
        return evaluate_schedule(self.schedule, elapsed - restart_count * self.period)


def evaluate_schedule(schedule: Schedule, steps: Scalar) -> jax.Array:
    """Evaluates a schedule.

    Args:
        schedule: A schedule, or a number for a constant.
        steps: Number of agent steps taken.

    Returns:
        The value, a float32 scalar.
    """
    if isinstance(schedule, Linear | Piecewise | StepDecay | Exponential | Complement | Periodic):
        return schedule(steps)
    return jnp.float32(schedule)
