import pytest

from jaxrl import Linear, Piecewise, StepDecay
from jaxrl.ops.schedules import Complement, Exponential, Periodic, StepCounter


def test_linear_schedule_continues_past_int32():
    schedule = Linear(start=1.0, end=0.0, horizon=2.0**33)
    assert schedule(0.0) == 1
    assert schedule(float(2**31 + 7)) == pytest.approx(0.75)
    assert schedule(1e12) == 0


def test_piecewise_schedule_interpolates_and_jumps():
    schedule = Piecewise(steps=(10, 20, 20, 30, 30), values=(1.0, 3.0, 8.0, 8.0, 5.0))
    assert [schedule(steps) for steps in (0, 15, 20, 29, 30, 1e12)] == [1, 2, 8, 8, 5, 5]


def test_step_decay_applies_factor_once_per_period():
    schedule = StepDecay(start=8.0, factor=0.5, period=10.0)
    assert [schedule(steps) for steps in (0, 9, 10, 25)] == [8, 8, 4, 2]


def test_exponential_schedule_interpolates_geometrically():
    schedule = Exponential(start=16.0, end=1.0, horizon=40.0)
    assert [schedule(steps) for steps in (0, 10, 20, 40, 1e12)] == pytest.approx([16, 8, 4, 1, 1])
    assert Complement(schedule)(20) == pytest.approx(-3)


def test_periodic_schedule_restarts_between_delay_and_stop():
    elapsed_steps = Linear(start=0.0, end=64.0, horizon=64.0)
    schedule = Periodic(elapsed_steps, period=10.0, delay=3.0, stop=33.0)
    steps = (0, 3, 12, 13, 23, 32, 33, 50)
    assert [schedule(step) for step in steps] == [0, 0, 9, 0, 0, 9, 10, 27]
    assert Periodic(elapsed_steps, period=10.0)(1_000_004) == 4


def test_step_counter_is_exact_past_int32():
    counter = StepCounter.zero().add(2**31 - 1).add(8)
    assert int(counter.millions) * 10**6 + int(counter.remainder) == 2**31 + 7
