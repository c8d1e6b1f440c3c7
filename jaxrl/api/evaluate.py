"""Evaluating a policy, during training or from a stored run."""

from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any, NotRequired, TypedDict, cast

import jax

from jaxrl.algorithms.agent_builder import AgentFunction
from jaxrl.algorithms.builders import make_run_key
from jaxrl.algorithms.registry import load_recipe
from jaxrl.api.load import PathLike, load_agent, load_config
from jaxrl.api.video import check_video_path, record_video
from jaxrl.config.base import Config
from jaxrl.config.fields import EnvKwargs, PositiveCount
from jaxrl.config.groups import DeviceKind
from jaxrl.config.validation import validate_value
from jaxrl.envs.names import EnvLike
from jaxrl.envs.references import WrapperLike
from jaxrl.protocols import Agent
from jaxrl.runner.compilation_cache import enable_compilation_cache
from jaxrl.runner.devices import find_devices
from jaxrl.runner.episodes import EpisodeResult, average_final_info, iterate_episodes
from jaxrl.types import Tree


class EvaluationResult(TypedDict):
    """The result of `evaluate_run`.

    Attributes:
        mean_return: The mean of `returns`.
        returns: Each episode's raw return; with several agents, their mean.
        lengths: Each episode's agent steps.
        step: The training step of the policy.
        final_info: The mean of each number in the episodes' last `info`, such as `is_success`.
        video_return: With `video`, the return of the recorded episode.
        perfect_move_rate: With `positions`, how often the search's move has the best score.
        good_move_rate: With `positions`, how often it has the best score's sign.
        network_perfect_move_rate: The same as `perfect_move_rate`, with no search.
        network_good_move_rate: The same as `good_move_rate`, with no search.
    """

    mean_return: float
    returns: list[float]
    lengths: list[int]
    step: int
    final_info: dict[str, float]
    video_return: NotRequired[float]
    perfect_move_rate: NotRequired[float]
    good_move_rate: NotRequired[float]
    network_perfect_move_rate: NotRequired[float]
    network_good_move_rate: NotRequired[float]


def evaluate_run(
    run_dir: PathLike,
    episodes: int = 10,
    *,
    checkpoint: str | int = "latest",
    env: EnvLike | None = None,
    wrappers: Sequence[WrapperLike] | None = None,
    env_kwargs: EnvKwargs | None = None,
    seed: int | None = None,
    epsilon: float | None = None,
    positions: PathLike | None = None,
    simulations: int | None = None,
    video: PathLike | None = None,
    device: DeviceKind = "auto",
    agent: AgentFunction | None = None,
    trust_code: bool = False,
) -> EvaluationResult:
    """Play episodes with a run's policy, as `jaxrl evaluate` does.

    Args:
        run_dir: The run directory.
        episodes: The number of episodes. AlphaZero plays them against a random opponent.
        checkpoint: `latest`, `best` by evaluation, or a step.
        env: The run's environment, if that cannot be imported, or another with the same spaces.
        wrappers: Replace the run's wrappers. Those that cannot be imported must be passed again.
        env_kwargs: Keyword arguments for the environment. Default: the run's.
        seed: Seeds the episodes. Default: the run's.
        epsilon: Exploration, as `--eval-epsilon`. Default: the run's.
        positions: AlphaZero: a file of solved positions to measure the policy on.
        simulations: AlphaZero: simulations for each move. Default: the run's.
        video: Record one more episode to this .mp4, .webm or .gif file.
        device: The kind of device to act on.
        agent: The function that built the run's agent, if that cannot be imported by name.
        trust_code: Import the modules that the run names, though you did not train it here.
    """
    enable_compilation_cache()
    run_dir = Path(run_dir).expanduser()
    video_path = Path(video).expanduser() if video else None
    if video_path:
        check_video_path(video_path)
    settings = {
        "eval_episodes": validate_value("episodes", episodes, PositiveCount),
        "env": env,
        "wrappers": wrappers,
        "eval_env_kwargs": env_kwargs,
        "seed": seed,
        "eval_epsilon": epsilon,
        "positions": positions,
        "simulations": simulations,
        "device": device,
    }
    overrides = {name: value for name, value in settings.items() if value is not None}
    config = load_config(run_dir, overrides, agent, trust_code)
    with jax.default_device(find_devices(config.device)[0]):
        loaded_agent, policy, step = load_agent(run_dir, config, checkpoint, agent)
        recipe = load_recipe(config.algorithm)
        metrics = recipe.compute_policy_metrics(config, loaded_agent, policy, overrides)
        if video_path:
            metrics["video_return"] = record_video(config, loaded_agent, policy, step, video_path)
        results = play_episodes(config, loaded_agent, policy, step)
    returns = [result.episode_return for result in results]
    evaluation: dict[str, Any] = {
        "mean_return": fmean(returns),
        "returns": returns,
        "lengths": [result.length for result in results],
        "step": step,
        "final_info": average_final_info(results),
    }
    return cast(EvaluationResult, evaluation | metrics)


def play_episodes(
    config: Config,
    agent: Agent,
    policy: Tree,
    step: int,
    check_cancelled: Callable[[], None] = lambda: None,
) -> list[EpisodeResult]:
    """Play `config.eval_episodes` in new evaluation environments, seeded by `step`."""
    recipe = load_recipe(config.algorithm)
    factory = recipe.make_env_factory(config, step, evaluation=True)
    with recipe.start_env(config, factory, check_cancelled) as env:
        episodes = iterate_episodes(
            agent,
            policy,
            env,
            make_run_key(config, step),
            config.eval_episodes,
            config.eval_epsilon,
            on_timestep=lambda timestep: check_cancelled(),
        )
        return list(episodes)
