"""Restoring a run from its newest valid checkpoint."""

import math
from pathlib import Path
from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np

from jaxrl.runner.drivers.base import Driver
from jaxrl.runner.learner import Learner
from jaxrl.runner.progress import Progress
from jaxrl.runner.run import get_training_state
from jaxrl.runner.update_schedule import UpdateSchedule
from jaxrl.storage.checkpoints import CheckpointStore
from jaxrl.storage.files import CorruptFileError
from jaxrl.storage.replay_chunks import BufferLoss
from jaxrl.storage.summary import read_summary
from jaxrl.storage.tables import get_episodes_table, get_evaluations_table
from jaxrl.workers.pool import log_warning


class ResumeState(NamedTuple):
    """The state from which a run resumes.

    Attributes:
        progress: The counters of the restored checkpoint, or zeros for a new run.
        corrupt_steps: The cause for each newer checkpoint that could not be restored.
    """

    progress: Progress
    corrupt_steps: dict[int, str]


@runtime_checkable
class DatasetDriver(Protocol):
    """A driver that collects no experience, and can read all of it again."""

    def fill_buffer(self) -> None:
        """Add the whole dataset to the learner's empty buffer."""


def restore_run(
    run_dir: Path, learner: Learner, driver: Driver, schedule: UpdateSchedule
) -> ResumeState:
    """Load the newest valid checkpoint into `learner` and `driver`. Nothing on disk changes.

    If no checkpoint is intact, the newest whose only damage is in its buffer is restored without
    the damaged experience.

    Raises:
        CorruptFileError: If there is none, and starting over would delete earlier results.
    """
    checkpoints = CheckpointStore(run_dir)
    corrupt_steps: dict[int, str] = {}
    for allows_loss in (False, True):
        for step in reversed(checkpoints.list_steps()):
            if corrupt_steps:
                learner.reset_buffer()  # the failed attempt consumed it
            losses: list[BufferLoss] = []
            template = get_training_state(learner, driver)
            try:
                state, counters = checkpoints.restore(
                    step, template, losses.append if allows_loss else None
                )
            except CorruptFileError as error:
                corrupt_steps[step] = str(error)
                continue
            learner.state = learner.state._replace(
                agent=state.agent, buffer=state.buffer, key=state.key
            )
            driver.state = state.driver
            progress = Progress(**counters)
            if losses:
                outcome = _recover_buffer(learner, driver, schedule, progress, losses)
                log_warning(
                    f"The buffer of the checkpoint at step {step:,} is damaged. {losses[0].cause} "
                    f"The run resumes with its weights and optimiser state. {outcome}"
                )
            newer_steps = {other: cause for other, cause in corrupt_steps.items() if other > step}
            return ResumeState(progress, newer_steps)

    if corrupt_steps or _has_saved_results(run_dir):
        cause = next(iter(corrupt_steps.values()), "They have been removed.")
        raise CorruptFileError(
            f"{run_dir} has no valid checkpoint to resume from. {cause}\n"
            "Use another --run-dir; --init-from carries over a policy that remains."
        )
    return ResumeState(Progress(), {})


def _recover_buffer(
    learner: Learner,
    driver: Driver,
    schedule: UpdateSchedule,
    progress: Progress,
    losses: list[BufferLoss],
) -> str:
    """Make sure that no update reads what was lost, and return a description for the user."""
    driver.state = None  # episodes start anew, because their earlier timesteps may be lost
    lost_ranges = [loss.slots for loss in losses if loss.slots]
    if isinstance(driver, DatasetDriver):
        learner.reset_buffer()
        driver.fill_buffer()
        return "Its experience was read from the dataset again."
    if lost_ranges and hasattr(learner.buffer, "discard_slots"):
        kept_count, dropped_count = _discard_slots(learner, lost_ranges)
        outcome = f"{dropped_count:,} timesteps were dropped, and {kept_count:,} were kept."
    else:
        learner.reset_buffer()
        kept_count = 0
        outcome = "All of its experience was dropped."

    missing_steps = min(progress.steps, schedule.warmup_steps) - kept_count
    if schedule.is_on_policy or missing_steps <= 0:
        return outcome
    # Drivers make the updates that `progress` lacks, so counting some as made repeats the warm-up.
    skipped_count = math.ceil(missing_steps / schedule.steps_per_update)
    progress.updates += skipped_count
    return f"{outcome} The next {skipped_count:,} updates are skipped while the buffer refills."


def _discard_slots(learner: Learner, lost_ranges: list[range]) -> tuple[int, int]:
    """Return the numbers of timesteps that were kept and dropped."""
    state = learner.state.buffer
    slot = np.arange(state.experience.first.shape[1])
    is_written = (slot < np.array(state.head)[:, None]) | (np.array(state.wrap_count)[:, None] > 0)
    is_lost = np.zeros(len(slot), bool)
    for slots in lost_ranges:
        is_lost[slots] = True
    learner.state = learner.state._replace(buffer=learner.buffer.discard_slots(state, is_lost))
    return int(np.count_nonzero(is_written & ~is_lost)), int(np.count_nonzero(is_written & is_lost))


def _has_saved_results(run_dir: Path) -> bool:
    """Tell a run that lost its checkpoints from one that was killed before its first."""
    if CheckpointStore(run_dir).list_policy_steps():
        return True
    if summary := read_summary(run_dir):
        return summary["steps"] > 0  # it counts steps only once they are saved
    tables = (get_episodes_table(run_dir), get_evaluations_table(run_dir))
    return any(table.read_columns()["steps"].size for table in tables)
