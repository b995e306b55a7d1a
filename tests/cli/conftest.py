import shlex

import pytest
from click.testing import CliRunner

from fts_batch.cli import main


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Runs a command line in an empty folder, and checks its exit code."""
    monkeypatch.chdir(tmp_path)

    def invoke(line, code=0):
        result = CliRunner().invoke(main, shlex.split(line), catch_exceptions=False)
        assert result.exit_code == code, result.output
        assert code != 1 or len(result.stderr.splitlines()) == 1
        return result

    return invoke
