import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.feature_extraction.text import CountVectorizer

from nbcore import NotFittedError, TextVectorizer

TEXTS = st.lists(st.text("abÄé_1 \n.", max_size=30), max_size=6)


@pytest.mark.parametrize(
    "params",
    [
        {},
        {"lowercase": False, "binary": True},
        {"ngram_range": (1, 3), "stop_words": ["bb"]},
        {"ngram_range": (2, 2), "min_df": 2},
        {"token_pattern": r"(\w)\w"},
    ],
    ids=str,
)
@settings(max_examples=25)
@given(TEXTS, TEXTS)
def test_counts_equal_scikit_learns(params, training, others):
    training = [*training, "aa bb ab", "aa bb ab"]
    ours, theirs = TextVectorizer(**params), CountVectorizer(**params)
    assert (ours.fit_transform(iter(training)) != theirs.fit_transform(training)).nnz == 0
    assert ours.get_feature_names_out().tolist() == theirs.get_feature_names_out().tolist()
    assert (ours.transform([*others, ""]) != theirs.transform([*others, ""])).nnz == 0


def test_words_outside_the_most_frequent_are_dropped():
    words = TextVectorizer(max_features=2).fit(["zip zip zip rare", "mid mid"])
    assert words.transform(["new rare", "zip new mid zip"]).toarray().tolist() == [[0, 0], [1, 2]]
    assert words.vocabulary_ == {"mid": 0, "zip": 1}


@pytest.mark.parametrize(
    ("params", "texts", "message"),
    [
        ({}, "one string", "got one string"),
        ({}, ["fine", None], "text 1 is NoneType"),
        ({}, ["? !"], "vocabulary is empty"),
        ({}, [], "vocabulary is empty"),
        ({"min_df": 0.5}, ["fine"], "min_df"),
        ({"ngram_range": (2, 1)}, ["fine"], "ngram_range"),
        ({"ngram_range": 2}, ["fine"], "ngram_range"),
        ({"ngram_range": (1, 2.5)}, ["fine"], "ngram_range"),
        ({"binary": "no"}, ["fine"], "binary"),
        ({"lowercase": "no"}, ["fine"], "lowercase"),
        ({"token_pattern": "("}, ["fine"], "not a regular expression"),
        ({"stop_words": iter(["the"])}, ["fine"], "list of words"),
        ({"stop_words": "english"}, ["fine"], "list of words"),
        ({"token_pattern": "(a)(b)"}, ["fine"], "one capturing group"),
    ],
)
def test_bad_input_is_refused_and_the_vocabulary_stays(params, texts, message):
    words = TextVectorizer().fit(["kept"]).set_params(**params)
    with pytest.raises(ValueError, match=message):
        words.fit(texts)
    assert words.vocabulary_ == {"kept": 0}


def test_an_unfitted_vectorizer_says_so():
    with pytest.raises(NotFittedError):
        TextVectorizer().transform(["text"])
