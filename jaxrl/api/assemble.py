"""Assembling a `Run` from a config: its components, its callbacks and its record."""

import contextlib
from collections.abc import Callable, Generator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import jax

from jaxrl.algorithms.agent_builder import AgentFunction, get_agent_builder
from jaxrl.algorithms.builders import make_run_key, resolve_precision
from jaxrl.algorithms.recipe import Recipe
from jaxrl.algorithms.registry import load_recipe
from jaxrl.api.evaluate import play_episodes
from jaxrl.api.evaluation_history import archive_evaluations, keep_stored_epsilon
from jaxrl.api.load import load_initial_policy
from jaxrl.api.resume import check_learning_rate_horizon, merge_stored_config
from jaxrl.api.trust import sign_code_references
from jaxrl.api.video import check_video_support, record_video
from jaxrl.config.base import Config
from jaxrl.envs.shared import DeferredEnv
from jaxrl.errors import WRITE_ERRNOS, NonFiniteError, UserError
from jaxrl.protocols import Agent, Buffer, check_protocol
from jaxrl.runner.callbacks.checkpoint import CheckpointCallback
from jaxrl.runner.callbacks.curve import CurveCallback
from jaxrl.runner.callbacks.episode_log import EpisodeLogCallback
from jaxrl.runner.callbacks.evaluation import EvaluationCallback
from jaxrl.runner.callbacks.metrics import MetricsCallback
from jaxrl.runner.callbacks.progress_bar import ProgressBarCallback
from jaxrl.runner.callbacks.summary import SummaryCallback
from jaxrl.runner.callbacks.tensorboard import TensorBoardCallback
from jaxrl.runner.callbacks.video import VideoCallback
from jaxrl.runner.callbacks.wandb import WandbCallback
from jaxrl.runner.components import AgentBuilder, RunComponents
from jaxrl.runner.devices import find_devices, make_placement
from jaxrl.runner.drivers.base import Driver
from jaxrl.runner.episodes import EpisodeResult
from jaxrl.runner.learn import make_dummy_extras
from jaxrl.runner.learner import Learner
from jaxrl.runner.resume import restore_run
from jaxrl.runner.run import Callback, Run
from jaxrl.storage.checkpoints import CheckpointStore
from jaxrl.storage.env_spec import encode_env_spec
from jaxrl.storage.files import CorruptFileError
from jaxrl.storage.run_directory import lock_run_directory
from jaxrl.storage.run_record import RunRecord, make_run_record, read_run_record, write_run_record
from jaxrl.storage.summary import read_summary
from jaxrl.storage.tables import get_evaluations_table
from jaxrl.types import EnvSpec, Tree
from jaxrl.workers.cancellation import CancellationToken


@contextlib.contextmanager
def open_run(
    config: Config,
    cancellation: CancellationToken,
    start_time: float,
    agent: AgentFunction | None = None,
    callbacks: Sequence[Callback] = (),
    is_vectorized: bool = False,
) -> Generator[Run]:
    """Yield a new or resumed run, ready to train. Leaving the block saves and ends it.

    Everything that can refuse the run does so before the first file changes.

    Args:
        config: The command's config.
        cancellation: Receives stop signals.
        start_time: The `time.monotonic()` from which the run's seconds count.
        agent: A function that builds the agent, if `config.agent` cannot name it.
        callbacks: The user's own, which run after the built-in ones.
        is_vectorized: Whether the run may share a vectorized driver with others.
    """
    with (
        lock_run_directory(config) as run_dir,
        _add_checkpoint_context(run_dir),
        contextlib.ExitStack() as resources,
    ):
        stored_record = read_run_record(run_dir) if (run_dir / "config.json").exists() else None
        if stored_record:
            config = keep_stored_epsilon(stored_record, config)
            config = merge_stored_config(run_dir, stored_record, config)
        recipe = load_recipe(config.algorithm)
        components = _build_components(
            recipe,
            config,
            run_dir,
            agent,
            resources,
            cancellation.raise_if_cancelled,
            is_vectorized,
        )
        driver = recipe.build_driver(config, components)
        check_protocol(driver, Driver)
        progress, corrupt_steps = restore_run(
            run_dir, components.learner, driver, components.update_schedule
        )
        all_callbacks = [
            *_build_callbacks(recipe, config, components, corrupt_steps, is_vectorized),
            *callbacks,
        ]
        for callback in all_callbacks:
            if not isinstance(callback, Callback):
                raise UserError(f"A callback must be a jaxrl.Callback instance, not {callback!r}.")

        run = Run(
            config, run_dir, components.learner, driver, progress, all_callbacks, cancellation
        )
        run.set_start_time(start_time)
        was_finished = not corrupt_steps and _is_finished(run_dir)
        if not stored_record:
            _write_record(config, components)
        with run.open():
            if stored_record:
                _update_record(run, components, stored_record, was_finished)
            if components.spec.observation_note:
                run.log_message(components.spec.observation_note)
            yield run


def build_agent_and_buffer(
    recipe: Recipe[Any], config: Config, spec: EnvSpec, agent_builder: AgentBuilder
) -> tuple[Agent, Buffer]:
    """Return a run's agent and buffer, or raise `UserError` if either breaks its protocol."""
    agent = agent_builder(config, spec)
    buffer = recipe.build_buffer(config, spec)
    for component, protocol in ((agent, Agent), (buffer, recipe.buffer_protocol)):
        check_protocol(component, protocol)
        _check_pytree(component)
    return agent, buffer


def _check_pytree(component: object) -> None:
    for path, leaf in jax.tree.leaves_with_path(component):
        if not (isinstance(leaf, int | float) or hasattr(leaf, "dtype")):
            name = f"{type(component).__name__}{jax.tree_util.keystr(path)}"
            raise UserError(
                f"{name} is not a pytree of numbers. Subclass flax.struct.PyTreeNode, and declare "
                "other fields with struct.field(pytree_node=False)."
            )


def _build_components(
    recipe: Recipe[Any],
    config: Config,
    run_dir: Path,
    agent_function: AgentFunction | None,
    resources: contextlib.ExitStack,
    check_cancelled: Callable[[], None],
    is_vectorized: bool,
) -> RunComponents:
    start_step = max(CheckpointStore(run_dir).list_steps(), default=0)
    if start_step < config.steps:
        check_learning_rate_horizon(config)
    devices = find_devices(config.device, config.devices)
    agent_builder = get_agent_builder(config, agent_function)
    if config.video_every:
        check_video_support(config)
    if config.eval_episodes and config.env:
        _check_evaluation_env(recipe, config)

    if is_vectorized and recipe.can_share_env(config):
        spec = recipe.probe_env(config).spec
        env = resources.enter_context(
            DeferredEnv(recipe.make_env_factory(config, start_step), spec)
        )
    else:
        spec, env = recipe.open_training_env(config, start_step, resources, check_cancelled)
    agent, buffer = build_agent_and_buffer(recipe, config, spec, agent_builder)
    extras = make_dummy_extras(agent, spec)
    buffer_devices = recipe.select_buffer_devices(config, buffer, spec, extras, devices)
    learner_key, actor_key = jax.random.split(make_run_key(config, start_step))
    learner = Learner(
        agent, buffer, spec, learner_key, make_placement(*devices), make_placement(*buffer_devices)
    )
    if config.init_from and not start_step:
        source = Path(config.init_from).expanduser()
        learner.replace_policy(load_initial_policy(source, config, agent, spec))
    return RunComponents(
        run_dir=run_dir,
        spec=spec,
        env=env,
        agent=agent,
        buffer=buffer,
        update_schedule=recipe.build_update_schedule(config, agent, buffer),
        learner=learner,
        key=actor_key,
        start_step=start_step,
        agent_builder=agent_builder,
        check_cancelled=check_cancelled,
    )


def _check_evaluation_env(recipe: Recipe[Any], config: Config) -> None:
    """Build it now if it differs from training's, so that a mistake does not wait for hours."""
    evaluation_kwargs = recipe.make_env_factory(config, evaluation=True).kwargs
    if repr(evaluation_kwargs) != repr(recipe.make_env_factory(config).kwargs):
        recipe.probe_env(config, evaluation=True)


def _build_callbacks(
    recipe: Recipe[Any],
    config: Config,
    components: RunComponents,
    corrupt_steps: dict[int, str],
    is_vectorized: bool,
) -> list[Callback]:
    """Return the built-in callbacks, in the order that they rely on.

    Those that receive metrics and messages come first. Metrics are logged before a checkpoint
    records the size of TensorBoard's file, and the run is saved before it is evaluated.
    """
    run_dir = components.run_dir
    agent = components.agent
    check_cancelled = components.check_cancelled
    title = f"{config.algorithm} ({config.preset}) on {getattr(config, config.required_setting)}"

    def evaluate_policy(policy: Tree, step: int) -> list[EpisodeResult]:
        return play_episodes(config, agent, policy, step, check_cancelled)

    evaluator = evaluate_policy if config.eval_episodes else None
    video_recorder = partial(record_video, config, agent, check_cancelled=check_cancelled)
    return [
        *([WandbCallback()] if config.wandb else []),
        *([] if config.quiet else [ProgressBarCallback(title)]),
        TensorBoardCallback(),
        EpisodeLogCallback(run_dir),
        *recipe.build_callbacks(config, components),
        # Vectorized trials drift apart, so stopping at each one's next log would stop too often.
        MetricsCallback(config.log_every, align_to_log_interval=not is_vectorized),
        CheckpointCallback(config.checkpoint_seconds, corrupt_steps),
        EvaluationCallback(run_dir, config.eval_every, evaluator),
        VideoCallback(config.video_every, video_recorder),
        SummaryCallback(),
        CurveCallback(title, recipe.plot_curve),
    ]


def _is_finished(run_dir: Path) -> bool:
    with contextlib.suppress(CorruptFileError):  # the resume writes a new summary
        summary = read_summary(run_dir)
        return summary is not None and summary["finished"]
    return False


def _update_record(
    run: Run, components: RunComponents, stored_record: RunRecord, was_finished: bool
) -> None:
    """Record a resume's run settings, except those that would mislabel the stored scores."""
    config = run.config
    evaluated_steps = get_evaluations_table(run.run_dir).read_columns()["steps"]
    has_new_policy = run.should_continue or run.progress.steps not in evaluated_steps
    will_evaluate = config.eval_episodes > 0 and has_new_policy
    if was_finished and not run.should_continue and not will_evaluate:
        return
    stored_epsilon = stored_record.config["eval_epsilon"]
    if not will_evaluate:
        config = replace(config, eval_epsilon=stored_epsilon)
    elif config.eval_epsilon != stored_epsilon:
        archive_evaluations(run, stored_epsilon)
    _write_record(config, components)


def _write_record(config: Config, components: RunComponents) -> None:
    record = make_run_record(config)
    record = replace(record, code_signatures=sign_code_references(record))
    learner = components.learner
    hardware = {
        "learner": next(iter(learner.placement.device_set)).device_kind,
        "replay": next(iter(learner.buffer_placement.device_set)).device_kind,
        "precision": resolve_precision(config),
    }
    details = {"device": hardware, "environment": encode_env_spec(components.spec)}
    write_run_record(components.run_dir, record, details)


@contextlib.contextmanager
def _add_checkpoint_context(run_dir: Path) -> Generator[None]:
    """Add to the message of a NaN or a failed write which checkpoint the run can resume from."""

    def describe_checkpoint() -> str:
        if steps := CheckpointStore(run_dir).list_steps():
            return f"The checkpoint at step {steps[-1]:,} is kept."
        return "Nothing was saved yet."

    try:
        yield
    except NonFiniteError as error:
        raise NonFiniteError(f"{error} {describe_checkpoint()}") from error
    except OSError as error:
        if error.errno not in WRITE_ERRNOS:
            raise
        raise UserError(
            f"Cannot write {error.filename or f'in {run_dir}'}: {error.strerror}. "
            f"{describe_checkpoint()} Once that is fixed, the same command resumes."
        ) from error
