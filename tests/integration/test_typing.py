"""What a type checker makes of a user's program."""

import re
import subprocess
import sys
from pathlib import Path

VALID_LINES = [
    "import flax.linen as nn, jaxrl",
    'summary = jaxrl.train("ppo", "CartPole-v1", steps=1_000, torso="vector", run_dir="run")',
    'mean_return: float = jaxrl.evaluate_run(summary["run_dir"])["mean_return"]',
    "agent = jaxrl.DQN(nn.Dense(2), gamma=0.9)",
    "replay = jaxrl.Replay(100, n_step=3)",
    "import gymnasium",
    'jaxrl.train("ppo", gymnasium.make("CartPole-v1"), wrappers=[gymnasium.Wrapper])',
    'jaxrl.train(run_dir="run", env=lambda: gymnasium.make("CartPole-v1"), steps=5)',
]
INVALID_LINES = [
    "jaxrl.trian(1, 2, 3)",
    "jaxrl.DQN(nn.Dense(2), gama=0.9)",
    "jaxrl.Replay(100, nstep=3)",
    'jaxrl.train("ppo", "CartPole-v1", steps="many")',
    'jaxrl.train("ppo", "CartPole-v1", torso="natrue")',
    'jaxrl.train("ppo", "CartPole-v1", stepz=1_000)',
    'summary["rundir"]',
    'jaxrl.train("ppo", 5)',
    'jaxrl.lambda_return("reward", 1, 2, 3, 0.9, 0.9)',
]


def test_type_checker_rejects_exactly_the_mistakes():
    lines = VALID_LINES + INVALID_LINES
    Path("program.py").write_text("\n".join(lines) + "\n")
    command = [sys.executable, "-m", "ty", "check", "--python", sys.prefix, "program.py"]
    result = subprocess.run([*command, "--output-format=concise"], capture_output=True, text=True)
    line_numbers = set(map(int, re.findall(r"program\.py:(\d+):\d+: error", result.stdout)))
    assert [lines[number - 1] for number in sorted(line_numbers)] == INVALID_LINES, result.stderr
