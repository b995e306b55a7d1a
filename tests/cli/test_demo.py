import pytest
from click.testing import CliRunner

import fts_batch as fts
from fts_batch.cli import main

pytestmark = pytest.mark.slow


def test_the_corpus_is_plain_text_with_unique_ids():
    docs = fts.datasets.aws_api()
    assert list(docs) == ["docno", "kind", "service", "title", "body"]
    assert len(docs) > 200_000
    assert docs.docno.is_unique
    assert docs.set_index("docno").body["ec2/operation/RunInstances"].startswith("Launches the specified number")


def test_the_demo_finds_the_operation():
    result = CliRunner().invoke(main, ["demo", "--service", "ec2", "--pairs", "1000"])
    assert result.exit_code == 0, result.output
    assert "Fitting 12 topics" in result.output
    assert "Scoring 1,000 pairs" in result.output
    assert "ec2/operation/RunInstances" in result.output.split("Search: RunInstances")[1].splitlines()[1]
