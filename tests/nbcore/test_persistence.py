import io
import re
import sqlite3
from contextlib import closing
from decimal import Decimal

import numpy as np
import pytest

from nbcore import GaussianNB, MultinomialNB, NaiveBayes, TextVectorizer
from tests.nbcore.samples import assert_same, data, every_kind, new, random_weights


@pytest.fixture
def path(tmp_path):
    path = tmp_path / "odd ?name#.db"
    MultinomialNB().fit([[1, 0], [0, 1]], [0, 1]).save(path)
    return path


def execute(path, statement, *values):
    with closing(sqlite3.connect(path)) as connection, connection:
        return connection.execute(statement, values).fetchall()


@every_kind
@pytest.mark.parametrize("labels", [np.array([4, 5, 6]), np.array(["ä", "b", "c"], dtype=object)])
def test_a_loaded_model_predicts_the_same_and_learns_on(kind, labels, path):
    X, y = data(kind)
    params = {"priors": np.array([0.2, 0.3, 0.5])} if kind == "GaussianNB" else {"alpha": np.float64(0.3)}
    model = new(kind, **params).fit(X, labels[y], random_weights(120))
    model.save(path)
    loaded = NaiveBayes.load(path)
    assert type(loaded) is type(model)
    assert (loaded.predict_proba(X) == model.predict_proba(X)).all()
    assert_same(loaded.partial_fit(X, labels[y]), model.partial_fit(X, labels[y]), X)


def test_one_file_holds_several_things_beside_other_tables(path):
    execute(path, "CREATE TABLE mine AS SELECT 1")
    words = TextVectorizer(ngram_range=(1, 2), stop_words={"the"}).fit(["the größte free money"])
    words.save(path, "words")
    loaded = TextVectorizer.load(str(path), "words")
    assert (loaded.transform(["free the money"]) != words.transform(["free the money"])).nnz == 0
    assert loaded.vocabulary_ == words.vocabulary_
    assert MultinomialNB.load(path).n_features_in_ == 2
    assert execute(path, "SELECT * FROM mine") == [(1,)]


def test_what_is_not_there_is_named(path, tmp_path):
    with pytest.raises(ValueError, match=r"no model named 'other', only \['model'\]"):
        MultinomialNB.load(path, "other")
    with pytest.raises(ValueError, match="is a MultinomialNB, not a GaussianNB"):
        GaussianNB.load(path)
    with pytest.raises(FileNotFoundError):
        MultinomialNB.load(tmp_path / "absent.db")
    assert not (tmp_path / "absent.db").exists()
    execute(path, "DROP TABLE nbcore_models")
    with pytest.raises(ValueError, match="no saved model"):
        MultinomialNB.load(path)


def test_a_file_that_is_no_database_is_left_alone(path):
    model = MultinomialNB.load(path)
    path.write_text("my notes" * 100)
    with pytest.raises(OSError, match="not a database"):
        model.save(path)
    assert path.read_text() == "my notes" * 100


def archive(**arrays):
    blob = io.BytesIO()
    np.savez(blob, **arrays)
    return blob.getvalue()


@pytest.mark.parametrize(
    ("column", "value", "message"),
    [
        ("format", 99, "format 99"),
        ("kind", "select", "not a NaiveBayes"),
        ("params", "{", "damaged"),
        ("params", '{"alfa": 1}', "damaged"),
        ("arrays", b"", "damaged"),
        ("arrays", "text", "damaged"),
        ("arrays", archive(classes=[0, 1])[:-9], "damaged"),
        ("arrays", archive(classes=[0, 1]), "damaged"),
        ("arrays", archive(classes=np.array([{}])), "damaged.*allow_pickle"),
    ],
    ids=range(9),
)
def test_a_damaged_or_pickled_model_is_refused(path, column, value, message):
    execute(path, f"UPDATE nbcore_models SET {column} = ?", value)
    with pytest.raises(ValueError, match=message):
        NaiveBayes.load(path)


def test_what_could_not_be_loaded_does_not_replace_a_saved_model(path):
    odd_labels = MultinomialNB().fit([[1, 0], [0, 1]], [Decimal(1), Decimal(2)])
    odd_parameter = TextVectorizer(token_pattern=re.compile("a+")).fit(["aa"])
    for component in odd_labels, odd_parameter:
        with pytest.raises(ValueError, match="cannot save"):
            component.save(path)
    assert NaiveBayes.load(path).classes_.tolist() == [0, 1]


def test_a_model_is_never_saved_to_a_database_that_vanishes(path, monkeypatch):
    monkeypatch.chdir(path.parent)
    model = NaiveBayes.load(path)
    with pytest.raises(OSError, match="cannot use"):
        model.save("")
    model.save(":memory:")
    assert NaiveBayes.load(":memory:").classes_.tolist() == [0, 1]
