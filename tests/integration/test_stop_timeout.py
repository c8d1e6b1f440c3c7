"""After a stop signal, only a hung environment makes a run exit without saving."""

import signal
import subprocess
import sys

import pytest
from helpers import read_json

PROGRAM = """
import signal, time
import fake_envs, helpers, jaxrl

class Env(fake_envs.Choice):
    is_hung = False

    def step(self, action):
        time.sleep(600 * Env.is_hung)
        return super().step(action)

class Stop(jaxrl.Callback):
    def on_start(self, run):
        advance = run.driver.advance

        def advance_slowly(max_steps):
            signal.raise_signal(signal.SIGTERM)
            Env.is_hung = {is_hung}
            time.sleep(2)
            return advance(max_steps)

        run.driver.advance = advance_slowly

fake_envs.Env = Env
try:
    helpers.train(env="fake_envs:Env", simulator_timeout=0.5, callbacks=[Stop()])
except jaxrl.Interrupted:
    pass
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("is_hung", "expected_status", "expected_steps"),
    [(False, 0, 4), (True, 128 + signal.SIGTERM, 0)],
)
def test_slow_step_is_saved_unless_the_environment_hangs(is_hung, expected_status, expected_steps):
    result = subprocess.run([sys.executable, "-c", PROGRAM.format(is_hung=is_hung)], timeout=300)
    assert result.returncode == expected_status
    assert read_json("run/summary.json")["steps"] == expected_steps
