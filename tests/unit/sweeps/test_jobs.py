import pytest
from sweep_helpers import make_sweep_trials

from jaxrl.errors import UserError
from jaxrl.sweeps.jobs import run_job


def test_job_does_not_fall_back_to_cpu():
    [trial] = make_sweep_trials(env="fake_envs:Choice", device="auto", steps=1)
    with pytest.raises(UserError, match="no GPU"):
        run_job([trial], platform="gpu")
    assert not trial.run_dir.exists()
