import json
import shutil
from pathlib import Path

import pytest

from jaxrl import make_config
from jaxrl.api.resume import merge_stored_config, read_stored_command
from jaxrl.storage.run_record import make_run_record, read_run_record

FIXTURES = Path(__file__).parents[2] / "fixtures"


@pytest.mark.slow
def test_stored_command_resumes_each_run_of_format_1(tmp_path):
    shutil.unpack_archive(FIXTURES / "format_1.tar.xz", tmp_path)
    for name in json.loads((FIXTURES / "format_1.json").read_text()).keys() - {"sweep"}:
        run_dir = Path(name)
        record = read_run_record(run_dir)
        algorithm, settings = read_stored_command(run_dir, "", (), trust_code=False)
        config = make_config(algorithm, run_dir=name, **settings)
        config = merge_stored_config(run_dir, record, config)
        assert config.steps == record.config["steps"]
        assert record.hyperparameters.items() <= make_run_record(config).settings.items()
