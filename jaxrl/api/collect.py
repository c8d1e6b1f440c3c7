"""Recording a run's policy as a dataset."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import TypedDict

from tqdm import tqdm

from jaxrl.algorithms.agent_builder import AgentFunction
from jaxrl.algorithms.builders import make_run_key
from jaxrl.algorithms.registry import load_recipe
from jaxrl.api.load import PathLike, load_run
from jaxrl.datasets import minari_format
from jaxrl.datasets.dataset import Episode
from jaxrl.envs.names import EnvLike, resolve_env_name
from jaxrl.envs.references import WrapperLike
from jaxrl.errors import UserError, translate_write_errors
from jaxrl.runner.recording import record_episodes
from jaxrl.storage.run_record import make_run_record

COLLECTION_STEP = 2**62 + 1  # seeds the episodes; no run reaches it, so they are new
MIN_STEPS_PER_ENV = 2_000  # each copy of the environment ends on a truncated episode


class CollectionResult(TypedDict):
    """The result of `collect_dataset`.

    Attributes:
        steps: The agent steps in the dataset.
        episodes: Its episodes, including the truncated ones at the end.
        mean_return: Their mean raw return.
    """

    steps: int
    episodes: int
    mean_return: float


def collect_dataset(
    run_dir: PathLike,
    steps: int,
    out: PathLike,
    *,
    epsilon: float | None = None,
    checkpoint: str | int = "latest",
    seed: int | None = None,
    env: EnvLike | None = None,
    wrappers: Sequence[WrapperLike] | None = None,
    agent: AgentFunction | None = None,
    trust_code: bool = False,
) -> CollectionResult:
    """Record a run's policy as a Minari dataset, as `jaxrl collect` does.

    Args:
        run_dir: The run directory.
        steps: The agent steps to record.
        out: A new or empty directory for the dataset.
        epsilon: The probability of a random action. Default: the run's `--eval-epsilon`.
        checkpoint: `latest`, `best` by evaluation, or a step.
        seed: Seeds the episodes. Default: the run's.
        env: The run's environment, if that cannot be imported, or another with the same spaces.
        wrappers: Replace the run's wrappers. Those that cannot be imported must be passed again.
        agent: The function that built the run's agent, if that cannot be imported by name.
        trust_code: Import the modules that the run names, though you did not train it here.
    """
    directory = Path(out).expanduser().absolute()
    if directory.exists() and (directory.is_file() or any(directory.iterdir())):
        raise UserError(f"{out} already exists. Choose another --out.")
    config, loaded_agent, policy = load_run(
        run_dir,
        checkpoint,
        agent,
        trust_code=trust_code,
        steps=steps,
        eval_epsilon=epsilon,
        seed=seed,
        env=env,
        wrappers=wrappers,
    )
    if resolve_env_name(config.env).backend.is_two_player:
        raise UserError(f"{config.env} is a two-player game, which jaxrl collect does not record.")

    recipe = load_recipe(config.algorithm)
    factory = recipe.make_env_factory(config, COLLECTION_STEP)
    settings = make_run_record(config).config
    if isinstance(factory.kwargs, list):
        settings["env_kwargs"] = settings["eval_env_kwargs"]
    else:
        max_copies = 1 + config.steps // MIN_STEPS_PER_ENV
        factory = replace(factory, num_envs=min(factory.num_envs, max_copies))

    returns = []
    with (
        recipe.start_env(config, factory) as host_env,
        tqdm(total=config.steps, unit=" steps", unit_scale=True, disable=None) as progress_bar,
    ):

        def iterate_recorded_episodes() -> Iterator[tuple[Episode, bool]]:
            key = make_run_key(config, COLLECTION_STEP)
            for episode, terminated in record_episodes(
                loaded_agent, policy, host_env, key, config.steps, config.eval_epsilon
            ):
                progress_bar.update(len(episode.actions))
                returns.append(episode.rewards.sum())
                yield episode, terminated

        settings["frame_stack"] = host_env.spec.frame_stack
        with translate_write_errors(out):
            minari_format.write_dataset(
                directory, host_env.spec, settings, iterate_recorded_episodes()
            )
    return CollectionResult(steps=config.steps, episodes=len(returns), mean_return=fmean(returns))
