"""A program that was written against a release still runs, and gives what it gave then."""

import json

import pytest
from release import recording

pytestmark = [
    pytest.mark.filterwarnings("ignore:.*PyStemmer"),
    pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning"),
]

RECORDED = {release: json.loads(recording.expected_path(release).read_text()) for release in recording.RELEASES}
SLOW = {"demo", "command_line_on_workers"}
# Far finer than the step between two float32 values, so those must be equal, while a float64 may lose its last bits.
EXACT = {"rel": 1e-12, "abs": 0}
ROUGH = {"rel": 1e-3, "abs": 1e-4}
# A new fit starts from the retriever's score, where an old one could end far below it. So these results keep only
# their form. The scores of the models that a release stored are pinned in full.
REFITTED = {
    "reranking": ["linear", "rerank", "load", "candidates", "a fold"],
    "learning": ["log", "search", "explain", "texts", "load", "a fold", "no query ids"],
}


def recorded(kind):
    keys = [(release, key) for release, record in RECORDED.items() for key in record]
    return [(release, key.removeprefix(f"{kind} ")) for release, key in keys if key.startswith(f"{kind} ")]


def differences(got, expected, where, tolerance=EXACT):
    if isinstance(expected, dict) and isinstance(got, dict) and got.keys() == expected.keys():
        for key, item in expected.items():
            yield from differences(got[key], item, f"{where}[{key!r}]", ROUGH if key == "roughly" else tolerance)
    elif isinstance(expected, list) and isinstance(got, list) and len(got) == len(expected):
        for place, item in enumerate(expected):
            yield from differences(got[place], item, f"{where}[{place}]", tolerance)
    elif got != (pytest.approx(expected, **tolerance) if isinstance(expected, float) else expected):
        yield f"{where} is {got!r}, and was {expected!r}"


def form(value):
    if isinstance(value, dict):
        return {key: form(item) for key, item in value.items()}
    return list(map(form, value)) if isinstance(value, list) else isinstance(value, str)


def comparable(results, name):
    refitted = (*REFITTED.get(name, ()), "train ", "rerank")
    return {
        key: form(value) if key.startswith(refitted) and "stored" not in name else value
        for key, value in results.items()
    }


def test_every_case_is_recorded():
    assert [(release, name) for release in RECORDED for name in recording.cases(release)] == recorded("case")


@pytest.mark.parametrize(
    ("release", "name"),
    [pytest.param(release, name, marks=[pytest.mark.slow] * (name in SLOW)) for release, name in recorded("case")],
)
@pytest.mark.thorough
def test_results_are_those_of_the_release(release, name, tmp_path):
    got, expected = recording.results(release, name, tmp_path), RECORDED[release][f"case {name}"]
    found = list(differences(comparable(got, name), comparable(expected, name), name))
    assert not found, "\n".join(found[:20])


@pytest.mark.parametrize(("release", "name"), recorded("signature"))
def test_parameters_keep_their_place_kind_and_default(release, name):
    now = {parameter: (place, *rest) for place, (parameter, *rest) in enumerate(recording.parameters(name))}
    for place, (parameter, kind, *default) in enumerate(RECORDED[release][f"signature {name}"]):
        if kind == "VAR_KEYWORD":  # No caller can name it.
            parameter = list(now)[-1]
        assert parameter in now
        place_now, kind_now, *default_now = now.pop(parameter)
        assert kind_now == kind, parameter
        assert place_now == place or kind != "POSITIONAL_OR_KEYWORD", parameter
        # New indexes get the newest rules for text, so that default moves.
        assert default_now == default or not default or parameter == "rules", parameter
    for parameter, (_, kind, *default) in now.items():
        assert default or kind.startswith("VAR_"), f"{parameter} is new, so it must be optional"


@pytest.mark.parametrize(("release", "name"), recorded("command"))
def test_commands_keep_their_arguments_and_flags(release, name):
    """What a flag does, and what leaving it out does, is for the cases to show."""
    now, then = recording.usage(name), RECORDED[release][f"command {name}"]
    assert len(now["arguments"]) >= len(then["arguments"])
    assert sum(item["required"] for item in now["arguments"]) <= sum(item["required"] for item in then["arguments"])
    for flag, facts in then["flags"].items():
        assert flag in now["flags"]
        assert now["flags"][flag]["is_flag"] == facts["is_flag"], flag
        assert now["flags"][flag]["multiple"] >= facts["multiple"], flag
    for flag, facts in now["flags"].items():
        assert not facts["required"] or then["flags"].get(flag, {}).get("required"), flag
