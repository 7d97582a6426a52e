"""Turn texts into a sparse matrix of word counts. Bad input raises ValueError and changes nothing."""

import json
import re
from array import array
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from itertools import count, repeat
from typing import Any, Self

import numpy as np
from scipy import sparse

from nbcore import checks
from nbcore.component import Component
from nbcore.inputs import Array, Matrix


class TextVectorizer(Component):
    """Counts the terms of each text, in alphabetical columns. Terms outside the vocabulary are dropped.

    A word is a match of `token_pattern` that is not among `stop_words`, and a term is a run of as many
    words as `ngram_range` allows. The vocabulary has the terms found in at least `min_df` texts, or the
    `max_features` most frequent of them. With `binary`, a term counts once a text.

    >>> TextVectorizer().fit(["Free money"]).transform(["free free lunch"]).toarray().tolist()
    [[2.0, 0.0]]
    """

    _vocabulary: dict[str, int] | None = None

    def __init__(
        self,
        *,
        lowercase: bool = True,
        token_pattern: str = r"\w\w+",
        stop_words: Collection[str] | None = None,
        ngram_range: tuple[int, int] = (1, 1),
        min_df: int = 1,
        max_features: int | None = None,
        binary: bool = False,
    ) -> None:
        self.lowercase = lowercase
        self.token_pattern = token_pattern
        self.stop_words = stop_words
        self.ngram_range = ngram_range
        self.min_df = min_df
        self.max_features = max_features
        self.binary = binary

    def fit(self, X: Iterable[str], y: object = None) -> Self:
        self.fit_transform(X)
        return self

    def fit_transform(self, X: Iterable[str], y: object = None) -> Matrix:
        """Learn the vocabulary and count, reading the texts once."""
        checks.at_least_one(self.min_df, "min_df")
        if self.max_features is not None:
            checks.at_least_one(self.max_features, "max_features")
        met: defaultdict[str, int] = defaultdict(count().__next__)
        counts = self._count(X, lambda terms: map(met.__getitem__, terms), met)
        terms = sorted(met)
        columns = np.array([met[term] for term in terms], dtype=np.intp)
        kept = np.flatnonzero(np.bincount(counts.indices)[columns] >= self.min_df)
        if self.max_features is not None:
            frequent = np.argsort(-counts.sum(axis=0)[columns[kept]], kind="stable")
            kept = np.sort(kept[frequent[: self.max_features]])
        if not len(kept):
            raise ValueError("the vocabulary is empty: no term is in enough of the texts")
        self._vocabulary = {terms[index]: column for column, index in enumerate(kept.tolist())}
        counts = counts[:, columns[kept]]
        counts.sort_indices()
        return counts

    def transform(self, X: Iterable[str]) -> Matrix:
        """A SciPy CSR array with a row for each text."""
        vocabulary = self.vocabulary_
        return self._count(X, lambda terms: map(vocabulary.get, terms, repeat(-1)), vocabulary)

    @property
    def vocabulary_(self) -> dict[str, int]:
        """Each term's column."""
        if self._vocabulary is None:
            raise self._not_fitted()
        return self._vocabulary

    def get_feature_names_out(self, input_features: object = None) -> Array:
        return np.array(list(self.vocabulary_), dtype=object)

    def _count(
        self, texts: Iterable[str], look_up: Callable[[list[str]], Iterable[int]], vocabulary: dict[str, int]
    ) -> Matrix:
        """`look_up` gives each term's column, or -1, and may add to `vocabulary` as it goes."""
        if isinstance(texts, str):
            raise ValueError("expected a list of texts, got one string")
        checks.flag(self.binary, "binary")
        split, found, ends = self._splitter(), array("i"), array("q", [0])
        for text in texts:
            if not isinstance(text, str):
                raise ValueError(f"text {len(ends) - 1} is {type(text).__name__}, not str")
            found.extend(look_up(split(text)))
            ends.append(len(found))
        columns = np.asarray(found)
        starts = np.asarray(ends) - np.flatnonzero(columns < 0).searchsorted(ends)
        columns = columns[columns >= 0]
        index = np.int32 if len(columns) < 2**31 else np.int64
        shape = (len(ends) - 1, len(vocabulary))
        counts = sparse.csr_array((np.ones(len(columns)), columns, starts.astype(index)), shape)
        counts.sum_duplicates()
        if self.binary:
            counts.data.fill(1)
        return counts

    def _splitter(self) -> Callable[[str], list[str]]:
        checks.flag(self.lowercase, "lowercase")
        if np.shape(self.ngram_range) != (2,):
            raise ValueError(f"ngram_range must be a pair of numbers, got {self.ngram_range!r}")
        shortest, longest = self.ngram_range
        checks.at_least_one(shortest, "the start of ngram_range")
        checks.at_least_one(longest, "the end of ngram_range")
        if shortest > longest:
            raise ValueError(f"ngram_range must not fall, got {self.ngram_range}")
        try:
            pattern = re.compile(self.token_pattern)
        except (re.error, TypeError) as error:
            raise ValueError(f"token_pattern is not a regular expression: {error}") from None
        if pattern.groups > 1:
            raise ValueError("token_pattern may have at most one capturing group")
        # An iterator would be empty from the second use on.
        if isinstance(self.stop_words, str) or not isinstance(self.stop_words, Collection | None):
            raise ValueError(f"stop_words must be a list of words, got {self.stop_words!r}")
        stop_words = frozenset(() if self.stop_words is None else self.stop_words)

        def split(text: str) -> list[str]:
            words = pattern.findall(text.lower() if self.lowercase else text)
            if stop_words:
                words = [word for word in words if word not in stop_words]
            terms = words[:] if shortest == 1 else []
            for length in range(max(shortest, 2), min(longest, len(words)) + 1):
                terms += map(" ".join, zip(*(words[start:] for start in range(length)), strict=False))
            return terms

        return split

    def _state(self) -> dict[str, Array]:
        # An array of strings would give every term the room of the longest.
        return {"terms": np.array(json.dumps(list(self.vocabulary_)).encode())}

    def _restore(self, state: dict[str, Array]) -> None:
        self.ngram_range = (self.ngram_range[0], self.ngram_range[1])
        self._vocabulary = {term: column for column, term in enumerate(json.loads(state["terms"].item()))}

    def __sklearn_is_fitted__(self) -> bool:
        return self._vocabulary is not None

    def __sklearn_tags__(self) -> Any:
        from sklearn import utils

        return utils.Tags(
            estimator_type=None,
            target_tags=utils.TargetTags(required=False),
            transformer_tags=utils.TransformerTags(),
            input_tags=utils.InputTags(two_d_array=False, string=True),
        )
