"""Time nbcore beside scikit-learn on generated data, and print the tables of docs/nbcore.md.

    python benchmarks/estimators.py [batch] [online] [search] [million] [--seed N] [--random-shapes N]

Each figure is the least processor time of several rounds, the two libraries taking turns, with BLAS on
one thread. Their answers are compared before they are timed. Exits 1 if a target is missed.
"""

import argparse
import sys
import time
import tracemalloc
from collections.abc import Callable, Iterator
from itertools import cycle
from statistics import geometric_mean
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn import naive_bayes
from sklearn.model_selection import GridSearchCV
from threadpoolctl import threadpool_limits

import nbcore
from nbcore.selection import ALPHAS

COUNTING = ("MultinomialNB", "BernoulliNB", "ComplementNB")


class Shape(NamedTuple):
    samples: int
    features: int
    classes: int
    # The words in a document; none for dense data.
    words: int = 0

    def __str__(self) -> str:
        form = "sparse" if self.words else "dense"
        return f"{form} {self.samples:,} × {self.features:,}, {self.classes} classes"


BATCHES = (
    Shape(200, 20, 3),
    Shape(100_000, 200, 2),
    Shape(20_000, 1_000, 20),
    Shape(1_000, 5_000, 2, words=50),
    Shape(100_000, 100_000, 2, words=100),
    Shape(20_000, 100_000, 20, words=150),
)
SEARCHES = (
    Shape(5_000, 10_000, 2, words=20),
    Shape(50_000, 50_000, 2, words=100),
    Shape(20_000, 50_000, 5, words=100),
    Shape(20_000, 50_000, 20, words=100),
    Shape(20_000, 200, 3),
)


def generate(kind: str, shape: Shape, rng: np.random.Generator) -> tuple[Any, Any]:
    """Samples that suit the estimator. Documents follow Zipf's law, and a few words follow the class."""
    samples, features, classes, words = shape
    y = rng.permutation(samples) % classes
    if kind == "GaussianNB":
        return rng.normal(size=(samples, features)) + rng.normal(size=(classes, features))[y] / 4, y
    if kind == "CategoricalNB":
        return rng.integers(8, size=(samples, features)), y
    if not words:
        return rng.poisson(rng.uniform(0.8, 1.2, (classes, features))[y]).astype(np.float64), y
    ranks = (features ** rng.random((samples, words), dtype=np.float32)).astype(np.int32)
    ranks[:, ::10] += y[:, None]
    columns = rng.permutation(features).astype(np.int32)[ranks.ravel() % features]
    ends = np.arange(samples + 1, dtype=np.int32) * words
    X = sparse.csr_array((np.ones(len(columns)), columns, ends), (samples, features))
    X.sum_duplicates()
    return X, y


def race(job: Callable[[Any], object], theirs: Any, ours: Any, rounds: int = 3) -> tuple[float, float]:
    """The seconds that `job` takes on each side. Quick jobs are repeated to fill a twentieth of a second."""
    best = [np.inf, np.inf]
    for _ in range(rounds):
        for side, subject in enumerate((theirs, ours)):
            calls, start = 0, time.process_time()
            while (spent := time.process_time() - start) < 0.05 or not calls:
                job(subject)
                calls += 1
            best[side] = min(best[side], spent / calls)
    return best[0], best[1]


def fitted_pair(kind: str, X: Any, y: Any) -> tuple[Any, Any]:
    theirs, ours = (getattr(library, kind)().fit(X, y) for library in (naive_bayes, nbcore))
    np.testing.assert_allclose(ours.predict_proba(X[:200]), theirs.predict_proba(X[:200]), rtol=0, atol=1e-9)
    return theirs, ours


def table(*headings: str) -> None:
    print(f"\n| {' | '.join(headings)} |\n|{'---|' * len(headings)}")


def row(kind: str, shape: Shape, races: list[tuple[float, float]]) -> list[float]:
    cells = (f"{ours * 1e3:,.{3 if ours < 1e-3 else 1}f} ms, {theirs / ours:.1f}×" for theirs, ours in races)
    print(f"| {kind} | {shape} | {' | '.join(cells)} |", flush=True)
    return [theirs / ours for theirs, ours in races]


def batch_races(kind: str, X: Any, y: Any) -> list[tuple[float, float]]:
    # nbcore takes its logarithms at the first prediction, which neither of the first two jobs would see.
    jobs = (lambda m: m.fit(X, y), lambda m: m.predict_proba(X), lambda m: m.fit(X, y).predict_proba(X))
    pair = fitted_pair(kind, X, y)
    return [race(job, *pair) for job in jobs]


def batch(rng: np.random.Generator, shapes: tuple[Shape, ...]) -> bool:
    jobs = ("`fit`", "`predict_proba`", "One after the other")
    table("Estimator", "Data", *jobs)
    ratios = [
        row(kind, shape, batch_races(kind, *generate(kind, shape, rng)))
        for shape in shapes
        for kind in (COUNTING if shape.words else (*COUNTING, "CategoricalNB", "GaussianNB"))
    ]
    means, lowest = [geometric_mean(column) for column in zip(*ratios, strict=True)], np.min(ratios, axis=0)
    for name, values in (("Geometric mean", means), ("Lowest", lowest)):
        print(f"| **{name}** | | {' | '.join(f'**{value:.1f}×**' for value in values)} |")
    return bool(min(means) >= 2 and min(lowest) >= 1)


def online_races(kind: str, X: Any, y: Any) -> list[tuple[float, float]]:
    documents = cycle([(X[[i]], y[[i]]) for i in range(1000)])
    jobs = (
        lambda m: m.partial_fit(*next(documents)),
        lambda m: m.predict_proba(next(documents)[0]),
        lambda m: m.partial_fit(*next(documents)).predict_proba(next(documents)[0]),
    )
    pair = fitted_pair(kind, X, y)
    return [race(job, *pair, rounds=7) for job in jobs]


def online(rng: np.random.Generator) -> bool:
    table("Estimator", "Model", "`partial_fit`, one document", "`predict_proba`, one", "One after the other")
    ratios = [
        row(kind, shape, online_races(kind, *generate(kind, shape, rng)))
        for shape in (Shape(20_000, 1_000_000, 2, words=100), Shape(20_000, 1_000_000, 10, words=100))
        for kind in COUNTING
    ]
    return bool(np.min(ratios) >= 50)


def search_race(kind: str, X: Any, y: Any) -> tuple[float, float]:
    grid, found = GridSearchCV(getattr(naive_bayes, kind)(), {"alpha": ALPHAS}, cv=5), []
    times = race(
        lambda run: run(),
        lambda: grid.fit(X, y),
        lambda: found.append(nbcore.select(X, y, [getattr(nbcore, kind)()], ALPHAS, folds=5)),
        rounds=2,
    )
    scores = [trial.score for trial in sorted(found[0].trials, key=lambda trial: trial.alpha or 0)]
    # Two classes that tie exactly are parted by rounding, which can move a sample or two.
    np.testing.assert_allclose(scores, grid.cv_results_["mean_test_score"], rtol=0, atol=2.5 / len(y))
    return times


def search(rng: np.random.Generator) -> bool:
    table("Estimator", "Data", "`select` against `GridSearchCV`: ten alphas, five folds")
    ratios = [
        row(kind, shape, [search_race(kind, *generate(kind, shape, rng))])
        for shape in SEARCHES
        for kind in COUNTING
    ]
    return bool(np.min(ratios) >= 10)


def million(rng: np.random.Generator) -> bool:
    shape = Shape(1_000_000, 1_000_000, 2, words=50)
    X, y = generate("MultinomialNB", shape, rng)
    size, met = X.data.nbytes + X.indices.nbytes, True
    table("Estimator", "Data", "`fit`")
    peaks = []
    for kind in COUNTING:
        pair = fitted_pair(kind, X, y)
        times = race(lambda model: model.fit(X, y), *pair, rounds=2)
        row(kind, shape, [times])
        tracemalloc.start()
        pair[1].fit(X, y)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
        met &= times[1] < 10
    print(f"\nThe matrix takes {size / 1e6:,.0f} MB, and `fit` at most {max(peaks) / 1e6:,.0f} MB more.")
    return met and max(peaks) < 2 * size


def random_shapes(rng: np.random.Generator, count: int) -> Iterator[Shape]:
    def between(low: float, high: float) -> int:
        return int(low * (high / low) ** rng.random())

    for number in range(count):
        classes = between(2, 50)
        if number % 2:
            yield Shape(between(200, 100_000), between(1_000, 500_000), classes, words=between(5, 200))
        else:
            features = between(2, 3_000)
            yield Shape(between(200, 4e6 / features), features, classes)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", help="batch, online, search or million (default: all)")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument(
        "--random-shapes", type=int, metavar="N", help="run batch on N shapes drawn by the seed"
    )
    options = parser.parse_args()
    rng = np.random.default_rng(options.seed)
    shapes = tuple(random_shapes(rng, options.random_shapes)) if options.random_shapes else BATCHES
    parts = {"batch": lambda rng: batch(rng, shapes), "online": online, "search": search, "million": million}
    if unknown := set(options.parts) - set(parts):
        parser.error(f"no such part: {', '.join(unknown)}")
    with threadpool_limits(1):
        missed = [name for name in options.parts or parts if not parts[name](rng)]
    print(f"Targets missed: {', '.join(missed) or 'none'}", file=sys.stderr)
    return bool(missed)


if __name__ == "__main__":
    sys.exit(main())
