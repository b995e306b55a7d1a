"""A program that was written against the release still runs, and gives what it gave then."""

import json

import pytest
from release import program

pytestmark = [
    pytest.mark.filterwarnings("ignore:.*PyStemmer"),
    pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning"),
]

RECORDED = json.loads(program.EXPECTED.read_text())
# Far finer than the step between two float32 values, so those must be equal, while a float64 may lose its last bits.
EXACT = {"rel": 1e-12, "abs": 0}
ROUGH = {"rel": 1e-3, "abs": 1e-4}


def recorded(kind):
    return [key.removeprefix(f"{kind} ") for key in RECORDED if key.startswith(f"{kind} ")]


def differences(got, expected, where, tolerance=EXACT):
    if isinstance(expected, dict) and isinstance(got, dict) and got.keys() == expected.keys():
        for key, item in expected.items():
            yield from differences(got[key], item, f"{where}[{key!r}]", ROUGH if key == "roughly" else tolerance)
    elif isinstance(expected, list) and isinstance(got, list) and len(got) == len(expected):
        for place, item in enumerate(expected):
            yield from differences(got[place], item, f"{where}[{place}]", tolerance)
    elif got != (pytest.approx(expected, **tolerance) if isinstance(expected, float) else expected):
        yield f"{where} is {got!r}, and was {expected!r}"


def test_every_case_is_recorded():
    assert list(program.CASES) == recorded("case")


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.slow] * (name in program.SLOW)) for name in recorded("case")]
)
def test_results_are_those_of_the_release(name, tmp_path):
    found = list(differences(program.results(name, tmp_path), RECORDED[f"case {name}"], name))
    assert not found, "\n".join(found[:20])


@pytest.mark.parametrize("name", recorded("signature"))
def test_parameters_keep_their_place_kind_and_default(name):
    now = {parameter: (place, *rest) for place, (parameter, *rest) in enumerate(program.parameters(name))}
    for place, (parameter, kind, *default) in enumerate(RECORDED[f"signature {name}"]):
        if kind == "VAR_KEYWORD":  # No caller can name it.
            parameter = list(now)[-1]
        assert parameter in now
        place_now, kind_now, *default_now = now.pop(parameter)
        assert kind_now == kind, parameter
        assert place_now == place or kind != "POSITIONAL_OR_KEYWORD", parameter
        assert default_now == default or not default, parameter
    for parameter, (_, kind, *default) in now.items():
        assert default or kind.startswith("VAR_"), f"{parameter} is new, so it must be optional"


@pytest.mark.parametrize("name", recorded("command"))
def test_commands_keep_their_arguments_and_flags(name):
    """What a flag does, and what leaving it out does, is for the cases to show."""
    now, then = program.usage(name), RECORDED[f"command {name}"]
    assert len(now["arguments"]) >= len(then["arguments"])
    assert sum(item["required"] for item in now["arguments"]) <= sum(item["required"] for item in then["arguments"])
    for flag, facts in then["flags"].items():
        assert flag in now["flags"]
        assert now["flags"][flag]["is_flag"] == facts["is_flag"], flag
        assert now["flags"][flag]["multiple"] >= facts["multiple"], flag
    for flag, facts in now["flags"].items():
        assert not facts["required"] or then["flags"].get(flag, {}).get("required"), flag
