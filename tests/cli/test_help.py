import re
import shlex

import click
import pytest

from fts_batch.cli import main


@pytest.mark.parametrize("name", main.list_commands(None))
def test_help_describes_every_option_in_short_groups_and_ends_with_a_valid_example(run, name):
    command, text = main.get_command(None, name), run(f"{name} --help").stdout
    assert [option.name for option in command.params if isinstance(option, click.Option) and not option.help] == []
    assert max(len(re.findall(r"(?m)^  -", section)) for section in text.split("\n\n")) <= 16
    _, same, *arguments = shlex.split(text.partition("Example:")[2])
    assert same == name
    command.make_context(name, arguments)
