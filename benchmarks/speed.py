"""Agent steps a second after warm-up and compilation: of each preset, and beside peers."""

import json
import sys
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from harness import BENCHMARKS_DIRECTORY, Harness, Run, Settings
from results import Result
from timing import compare_rates

WARMUP_STEPS = 1_024
SMOKE_STEPS = 256

REPLAY_ALGORITHMS = {"rainbow", "dqn", "sac", "td3", "ddpg"}
EPSILON_GREEDY_ALGORITHMS = {"rainbow", "dqn", "pqn"}


class Workload(NamedTuple):
    """An algorithm's preset on an environment."""

    algorithm: str
    preset: str
    env: str


class PresetCase(NamedTuple):
    """A workload, and the steps to time it for. With `cpu_steps=None`, a CPU skips it."""

    workload: Workload
    cpu_steps: int | None
    accelerator_steps: int


class PeerCase(NamedTuple):
    """A workload, and the script in `peers/` that does the same work with another library.

    Attributes:
        workload: What jaxrl runs.
        script: The peer's script, without its suffix.
        num_envs: Environments on both sides.
        cpu_steps: Steps to time on a CPU. An accelerator times `ACCELERATOR_STEP_FACTOR` times
            as many.
        settings: What jaxrl changes in the preset to match the peer, beyond `PEER_OPTIMIZER`.
        script_flags: Options of the peer's script.
    """

    workload: Workload
    script: str
    num_envs: int
    cpu_steps: int
    settings: Settings | None = None
    script_flags: Sequence[str] = ()


PRESET_CASES = [
    PresetCase(Workload("rainbow", "fast", "Seaquest"), 20_000, 100_000),
    PresetCase(Workload("dqn", "fast", "Qbert"), 20_000, 100_000),
    PresetCase(Workload("rainbow", "paper", "Pong"), 1_000, 30_000),
    PresetCase(Workload("rainbow", "data-efficient", "Qbert"), 1_000, 5_000),
    PresetCase(Workload("rainbow", "large", "Pong"), None, 30_000),
    PresetCase(Workload("rainbow", "btr", "Pong"), None, 30_000),
    PresetCase(Workload("rainbow", "vector", "Acrobot-v1"), 10_000, 20_000),
    PresetCase(Workload("dqn", "vector", "Acrobot-v1"), 20_000, 20_000),
    PresetCase(Workload("ppo", "fast", "Seaquest"), 30_000, 200_000),
    PresetCase(Workload("a2c", "fast", "Seaquest"), 30_000, 200_000),
    PresetCase(Workload("pqn", "fast", "Seaquest"), 30_000, 200_000),
    PresetCase(Workload("impala", "fast", "Seaquest"), 30_000, 200_000),
    PresetCase(Workload("ppo", "vector", "Acrobot-v1"), 100_000, 100_000),
    PresetCase(Workload("ppo", "vector", "gymnax:Acrobot-v1"), 1_000_000, 1_000_000),
    PresetCase(Workload("ppo", "continuous", "Ant-v4"), 50_000, 50_000),
    PresetCase(Workload("rainbow", "grid", "gymnax:Asterix-MinAtar"), 15_000, 100_000),
    PresetCase(Workload("sac", "vector", "Ant-v4"), 3_000, 10_000),
    PresetCase(Workload("td3", "vector", "Ant-v4"), 3_000, 10_000),
    PresetCase(Workload("ddpg", "vector", "Ant-v4"), 3_000, 10_000),
]
# One for each route through `limits`: replay, continuous actions, and a compiled rollout.
SMOKE_PRESET_CASES = [
    PresetCase(Workload("dqn", "vector", "Acrobot-v1"), SMOKE_STEPS, SMOKE_STEPS),
    PresetCase(Workload("sac", "vector", "Pendulum-v1"), SMOKE_STEPS, SMOKE_STEPS),
    PresetCase(Workload("ppo", "vector", "gymnax:Acrobot-v1"), 20_000, 20_000),
]

ACCELERATOR_STEP_FACTOR = 20
PEER_OPTIMIZER = {"optimizer": "adam", "optimizer_epsilon": 1.5e-4}

TIANSHOU_RAINBOW = PeerCase(
    Workload("rainbow", "paper", "Pong"), "tianshou_rainbow", num_envs=32, cpu_steps=1_024
)
TIANSHOU_RAINBOW_AUTOCAST = TIANSHOU_RAINBOW._replace(script_flags=["--autocast"])
SB3_DQN = PeerCase(
    Workload("dqn", "paper", "Pong"),
    "sb3_pong",
    num_envs=32,
    cpu_steps=2_048,
    settings={"max_grad_norm": 10},
)
SB3_A2C = PeerCase(Workload("a2c", "paper", "Pong"), "sb3_pong", num_envs=16, cpu_steps=8_000)
SB3_PPO = PeerCase(Workload("ppo", "paper", "Pong"), "sb3_pong", num_envs=8, cpu_steps=5_120)
SBX_SAC = PeerCase(
    Workload("sac", "vector", "HalfCheetah-v4"),
    "sbx_sac",
    num_envs=4,
    cpu_steps=2_000,
    settings={"batch_size": 256, "steps_per_update": 1, "policy_delay": 1},
)
RLLIB_IMPALA = PeerCase(
    Workload("impala", "paper", "Pong"),
    "rllib_impala",
    num_envs=32,
    cpu_steps=6_400,
    settings={"actors": 2},
)


def measure_presets(harness: Harness) -> Iterator[Result]:
    """Measures each preset's rate and start-up, and the rate's share of the machine's limits."""
    for case in SMOKE_PRESET_CASES if harness.smoke else PRESET_CASES:
        timed_steps = case.accelerator_steps if harness.has_accelerator else case.cpu_steps
        if timed_steps is None:
            continue
        run = train_timed(harness, case.workload, timed_steps)
        rate = run.get_rate()
        startup_seconds = run.seconds - timed_steps / rate
        metrics = {"steps/s": round(rate), "start-up s": round(startup_seconds, 1)}
        yield Result(get_labels(case.workload), metrics)
        yield Result(get_labels(case.workload), measure_limit_shares(harness, case.workload, rate))


def compare_dqn_peers(harness: Harness) -> Iterator[Result]:
    """Compares Rainbow with Tianshou's, and DQN with Stable-Baselines3's."""
    cases = {
        "rainbow": TIANSHOU_RAINBOW,
        "rainbow-autocast": TIANSHOU_RAINBOW_AUTOCAST,
        "dqn": SB3_DQN,
    }
    return _compare_peers(harness, cases)


def compare_actor_critic_peers(harness: Harness) -> Iterator[Result]:
    """Compares A2C and PPO with Stable-Baselines3's, and SAC with SBX's."""
    return _compare_peers(harness, {"a2c": SB3_A2C, "ppo": SB3_PPO, "sac": SBX_SAC})


def compare_impala_peers(harness: Harness) -> Iterator[Result]:
    """Compares IMPALA with RLlib's."""
    return _compare_peers(harness, {"impala": RLLIB_IMPALA})


def measure_limit_shares(
    harness: Harness, workload: Workload, rate: float, overrides: Settings | None = None
) -> dict[str, object]:
    """Returns `rate`, in agent steps a second, as a share of each of the machine's limits.

    On a CPU, arithmetic and simulation take turns on the same cores, so their shares add up to
    the share of the machine's limit. With an accelerator, the larger share is that one.
    """
    settings = {"env": workload.env, "preset": workload.preset, **(overrides or {})}
    script_path = BENCHMARKS_DIRECTORY / "limits.py"
    command = [sys.executable, script_path, workload.algorithm, json.dumps(settings)]
    limits = json.loads(harness.run_command(command))
    matrix_share = rate / limits["matrix"]
    simulator_share = rate / limits["simulator"] if limits["simulator"] else 0.0
    combine_shares = max if harness.has_accelerator else sum
    return {
        "peak GFLOP/s": round(limits["flops"] / 1e9),
        "of matrix limit": f"{matrix_share:.0%}",
        "of simulator limit": f"{simulator_share:.0%}" if limits["simulator"] else None,
        "of machine's limit": f"{combine_shares([matrix_share, simulator_share]):.0%}",
    }


def get_labels(workload: Workload) -> dict[str, str]:
    """Returns the columns that identify `workload` in a results table."""
    return {"agent": workload.algorithm, "preset": workload.preset, "env": workload.env}


def train_timed(
    harness: Harness, workload: Workload, timed_steps: int, overrides: Settings | None = None
) -> Run:
    """Trains for `WARMUP_STEPS + timed_steps`, without evaluation, at the steady-state cost."""
    settings = make_timed_settings(workload, timed_steps)
    return harness.train(workload.algorithm, {**settings, **(overrides or {})})


def make_timed_settings(workload: Workload, timed_steps: int) -> Settings:
    """Returns the flags of `train_timed`."""
    settings: dict[str, object] = {
        "env": workload.env,
        "preset": workload.preset,
        "steps": WARMUP_STEPS + timed_steps,
        "decorrelation_steps": 0,
        "eval_episodes": 0,
        "quiet": True,
    }
    if workload.algorithm in REPLAY_ALGORITHMS:
        settings["warmup_steps"] = WARMUP_STEPS
        settings["replay_capacity"] = 100_000
    if workload.algorithm in EPSILON_GREEDY_ALGORITHMS:
        # With an epsilon of 1, acting skips the network, which would inflate the rate.
        settings["epsilon_steps"] = 1
    return settings


def make_same_work_settings(harness: Harness, case: PeerCase) -> Settings:
    """Returns what jaxrl changes in its preset to do the same work as `case`'s peer."""
    settings = {"num_envs": case.num_envs, "precision": harness.precision}
    return {**settings, **PEER_OPTIMIZER, **(case.settings or {})}


def measure_jaxrl_rate(harness: Harness, case: PeerCase, timed_steps: int) -> float:
    """Returns jaxrl's agent steps a second, with the settings that match `case`'s peer."""
    overrides = make_same_work_settings(harness, case)
    return train_timed(harness, case.workload, timed_steps, overrides).get_rate()


def measure_peer_rate(harness: Harness, case: PeerCase, timed_steps: int) -> float:
    """Returns the agent steps a second of `case`'s peer."""
    arguments = [case.workload.algorithm, case.num_envs, WARMUP_STEPS, timed_steps]
    return harness.measure_peer_rate(case.script, *arguments, *case.script_flags)


def _compare_peers(harness: Harness, cases: Mapping[str, PeerCase]) -> Iterator[Result]:
    """Both sides have the same network, batch size, replay ratio, optimizer and simulator."""
    # Rates exclude compilation, so the rounds can share a cache.
    harness = harness.with_empty_cache()
    for case in harness.select_parts(cases):
        timed_steps = case.cpu_steps
        if harness.smoke:
            timed_steps //= 4
        elif harness.has_accelerator:
            timed_steps *= ACCELERATOR_STEP_FACTOR
        peer = " ".join([case.script, *case.script_flags])
        measurements = {
            "jaxrl steps/s": partial(measure_jaxrl_rate, harness, case, timed_steps),
            "peer steps/s": partial(measure_peer_rate, harness, case, timed_steps),
        }
        labels = {"agent": case.workload.algorithm, "peer": peer, "precision": harness.precision}
        rate = yield from compare_rates(labels, measurements, harness.rounds)
        overrides = make_same_work_settings(harness, case)
        yield Result(labels, measure_limit_shares(harness, case.workload, rate, overrides))
