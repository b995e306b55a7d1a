import pytest

from fts_batch import Analyzer


@pytest.mark.parametrize(
    "options",
    [
        *({"stemmer": "klingon"}, {"stopwords": "the"}, {"connectors": "a "}, {"split_compounds": "no"}),
        *({"ngrams": value} for value in (1, True, 2.5, (3, 5), 10**30)),
        *({"min_length": 0}, {"numbers": "no"}, {"strip_html": None}, {"rules": 4}),
        *({"ngrams": 3, "pretokenized": True}, {"ngrams": 3, "rules": 1}),
    ],
)
def test_a_bad_option_is_named(options):
    with pytest.raises((ValueError, TypeError), match=next(iter(options))):
        Analyzer(**options)


@pytest.mark.parametrize("rule", [{"stemmer": "english"}, {"stopwords": "english"}, {"connectors": "-"}])
def test_ready_tokens_take_no_rule(rule):
    with pytest.raises(ValueError, match=f"{next(iter(rule))} cannot go with pretokenized"):
        Analyzer(pretokenized=True, **rule)


def test_analyzers_with_other_rules_differ():
    assert Analyzer(rules=1) != Analyzer() == Analyzer(rules=3)
