"""The methods that all five estimators have.

A model is its tally and its parameters. All else is derived from those two when first needed, and
forgotten when either changes, so an update costs as much as its batch and not as much as the model.
Bad input raises ValueError, an unfitted model NotFittedError, and neither changes the model.
"""

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import wraps
from typing import Any, ClassVar, Generic, NamedTuple, Self, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from nbcore import checks, formulas, inputs, metrics
from nbcore.checks import Floats
from nbcore.component import Component
from nbcore.inputs import Array, Codes, Matrix, Samples
from nbcore.tally import Tally

T = TypeVar("T", bound=Tally)
Model = TypeVar("Model", bound="NaiveBayes[Any]")
Value = TypeVar("Value")

# The most numbers (2 GiB of them) in a table whose size the input's own size does not reveal.
MAX_CELLS = 1 << 28


def derived(compute: Callable[[Model], Value]) -> Callable[[Model], Value]:
    """Keep a method's result until the model learns or one of its attributes is set."""
    name = compute.__qualname__

    @wraps(compute)
    def kept(model: Model) -> Value:
        if name not in model._derived:
            model._derived[name] = compute(model)
        value: Value = model._derived[name]
        return value

    return kept


class Learnt(NamedTuple, Generic[T]):
    classes: Array
    width: int
    names: Array | None
    tally: T


class NaiveBayes(Component, Generic[T]):
    """A classifier that takes the features to be independent within each class."""

    _TALLY: ClassVar[type[Any]]
    _PRIORS: ClassVar[str]
    # What `X` may be, in the names of scikit-learn's `InputTags`.
    _INPUT: ClassVar[dict[str, bool]] = {}

    _fitted: Learnt[T] | None = None
    _derived: dict[str, Any]

    def fit(self, X: Samples, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Learn from these samples alone."""
        self._fitted = self._study(X, y, sample_weight)
        return self

    def partial_fit(
        self,
        X: Samples,
        y: ArrayLike,
        classes: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> Self:
        """Learn these samples as well. The first call must list all the `classes` there will be."""
        known = None if classes is None else inputs.encode(classes)[0]
        if self._fitted is None:
            if known is None:
                raise ValueError("classes must be passed on the first call to partial_fit")
            self._fitted = self._study(X, y, sample_weight, known)
        elif known is not None and known.tolist() != self.classes_.tolist():
            raise ValueError(f"classes {known.tolist()} differ from the model's, {self.classes_.tolist()}")
        else:
            self._learnt.tally.add(self._batch(X, y, sample_weight))
            self._derived.clear()
        return self

    def unlearn(self, X: Samples, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Take back samples that were learnt with these labels and weights. `classes_` stays as it is."""
        self._learnt.tally.remove(self._batch(X, y, sample_weight))
        self._derived.clear()
        return self

    def merge(self, other: Self) -> Self:
        """Learn all that `other` has learnt, as if from its samples. It may know other classes."""
        if type(other) is not type(self):
            raise ValueError(f"cannot merge a {type(other).__name__} into a {type(self).__name__}")
        theirs = other._learnt
        ours = self._fitted or theirs
        self._check_features(theirs.width, theirs.names, ours)
        classes = inputs.union(ours.classes, theirs.classes)
        self._check_params(len(classes), ours.width)
        tally = theirs.tally.among(inputs.positions(theirs.classes, classes), len(classes))
        if self._fitted:
            tally.add(ours.tally.among(inputs.positions(ours.classes, classes), len(classes)))
        self._fitted = ours._replace(classes=classes, tally=tally)
        return self

    def set_priors(self, priors: Mapping[Any, float] | ArrayLike | None) -> Self:
        """Use these priors, by label or in the order of `classes_`; None goes back to the default."""
        given: Any = priors
        labels = self.classes_.tolist()
        # A pandas Series is no Mapping, but its order means as little.
        if hasattr(given, "keys"):
            if set(given.keys()) != set(labels):
                raise ValueError(f"priors are for {list(given.keys())}, but the classes are {labels}")
            given = [given[label] for label in labels]
        return self.set_params(**{self._PRIORS: None if given is None else checks.priors(given, len(labels))})

    def predict(self, X: Samples) -> Array:
        labels: Array = self.classes_[self._lead(X).argmax(axis=0)]
        return labels

    def predict_proba(self, X: Samples) -> Floats:
        """`P(class | sample)`, with a row for each sample and a column for each of `classes_`."""
        return formulas.posterior(self._lead(X)).T

    def predict_log_proba(self, X: Samples) -> Floats:
        return formulas.log_posterior(self._lead(X)).T

    def predict_joint_log_proba(self, X: Samples) -> Floats:
        """`log P(class) + log P(sample | class)`."""
        return self._joint(self._matrix(X), relative=False).T

    def score(self, X: Samples, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """The accuracy of `predict`."""
        return metrics.accuracy(np.ravel(y), self.predict(X), sample_weight)

    def contributions(self, X: Samples) -> Floats:
        """Each feature's term in the joint log probability, indexed by sample, class and feature.

        The result is dense, so pass few samples of a wide model.
        """
        rows = self._matrix(X)
        if rows.shape[0] * rows.shape[1] * len(self.classes_) > MAX_CELLS:
            raise ValueError(f"the contributions would be over {MAX_CELLS:,} numbers: pass fewer samples")
        return self._contributions(rows if isinstance(rows, np.ndarray) else rows.toarray())

    def explain(
        self, x: Samples, names: Sequence[Any] | Array | None = None, top: int = 10
    ) -> list[tuple[Any, float]]:
        """The `top` features that weigh most in one sample's prediction, by name or else by column.

        Each comes with the log-odds it adds for the predicted class over the runner-up.
        """
        row = x if np.ndim(x) == 2 else np.reshape(x, (1, -1))  # type: ignore[arg-type]
        terms = self.contributions(row)
        if len(terms) != 1:
            raise ValueError(f"explain takes one sample, got {len(terms)}")
        names = self._learnt.names if names is None else names
        if names is not None and len(names) != self.n_features_in_:
            raise ValueError(f"got {len(names)} names for {self.n_features_in_} features")
        ranked = np.argsort(-self._lead(row)[:, 0], kind="stable")[:2]
        odds = terms[0, ranked[0]] - terms[0, ranked[-1]]
        strongest = np.argsort(-np.abs(odds), kind="stable")[:top].tolist()
        return [(f if names is None else names[f], float(odds[f])) for f in strongest if odds[f]]

    @property
    def classes_(self) -> Array:
        return self._learnt.classes

    @property
    def class_count_(self) -> Floats:
        return self._learnt.tally.samples

    @property
    def n_features_in_(self) -> int:
        return self._learnt.width

    @property
    def feature_names_in_(self) -> Array:
        if self._learnt.names is None:
            raise AttributeError("the model was fitted without feature names")
        return self._learnt.names

    @property
    @derived
    def class_log_prior_(self) -> Floats:
        if not self.class_count_.any():
            raise self._not_fitted()
        self._check_params(len(self.classes_), self.n_features_in_)
        with np.errstate(divide="ignore"):
            return np.log(self._priors())

    @abstractmethod
    def _check_params(self, classes: int, width: int) -> None: ...

    @abstractmethod
    def _count(self, X: Matrix, codes: Codes, weight: Floats, classes: int) -> T:
        """The tally of these samples, whose values are yet to be checked."""

    def _count_update(self, X: Matrix, codes: Codes, weight: Floats, classes: int) -> T:
        """Likewise, for a tally that will only be added to or removed from another."""
        return self._count(X, codes, weight, classes)

    @abstractmethod
    def _joint(self, X: Matrix, relative: bool) -> Floats:
        """Joint log probabilities by class and sample; if `relative`, up to a constant for each sample."""

    @abstractmethod
    def _contributions(self, X: Array) -> Floats: ...

    def _priors(self) -> Floats:
        if (given := getattr(self, self._PRIORS)) is not None:
            return np.asarray(given, dtype=np.float64)
        shares: Floats = self.class_count_ / self.class_count_.sum()
        return shares

    @property
    def _learnt(self) -> Learnt[T]:
        if self._fitted is None:
            raise self._not_fitted()
        return self._fitted

    def _study(
        self, X: Samples, y: ArrayLike, sample_weight: ArrayLike | None, classes: Array | None = None
    ) -> Learnt[T]:
        rows = self._any_matrix(X)
        classes, codes = inputs.coded(y, rows.shape[0], classes)
        self._check_params(len(classes), rows.shape[1])
        tally = self._count(rows, codes, checks.weights(sample_weight, len(codes)), len(classes))
        return Learnt(classes, rows.shape[1], inputs.feature_names(X), tally)

    def _batch(self, X: Samples, y: ArrayLike, sample_weight: ArrayLike | None) -> T:
        rows = self._matrix(X)
        classes, codes = inputs.coded(y, rows.shape[0], self.classes_)
        self._check_params(len(classes), rows.shape[1])
        return self._count_update(rows, codes, checks.weights(sample_weight, len(codes)), len(classes))

    def _any_matrix(self, X: Samples) -> Matrix:
        rows = inputs.matrix(X)
        if not isinstance(rows, np.ndarray) and "sparse" not in self._INPUT:
            raise TypeError(f"{type(self).__name__} takes no sparse input: pass X.toarray()")
        return rows

    def _matrix(self, X: Samples) -> Matrix:
        learnt, rows = self._learnt, self._any_matrix(X)
        self._check_features(rows.shape[1], inputs.feature_names(X), learnt)
        return rows

    def _check_features(self, width: int, names: Array | None, learnt: Learnt[T]) -> None:
        if width != learnt.width:
            raise ValueError(
                f"X has {width} features, but {type(self).__name__} is expecting {learnt.width} "
                "features as input"
            )
        if names is not None and learnt.names is not None and (names != learnt.names).any():
            raise ValueError(f"the feature names or their order differ from those fitted: {learnt.names}")

    def _lead(self, X: Samples) -> Floats:
        """Joint log probabilities by class and sample, less each sample's highest."""
        joint = self._joint(self._matrix(X), relative=True)
        highest = np.maximum.reduce(joint)
        checks.no_overflow(highest)
        joint -= highest
        return joint

    def _state(self) -> dict[str, Array]:
        classes, width, names, tally = self._learnt
        state = {
            "classes": np.array(classes.tolist()) if classes.dtype == object else classes,
            "width": np.array(width),
            "names": np.array([] if names is None else names, dtype=str),
        }
        return state | tally.arrays()

    def _restore(self, state: dict[str, Array]) -> None:
        classes, width, names = state.pop("classes"), int(state.pop("width")), state.pop("names")
        self._fitted = Learnt(
            classes, width, names.astype(object) if len(names) else None, self._TALLY(**state)
        )

    def __setattr__(self, name: str, value: object) -> None:
        super().__setattr__(name, value)
        super().__setattr__("_derived", {})

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_derived": {}}

    def __sklearn_is_fitted__(self) -> bool:
        return self._fitted is not None

    def __sklearn_tags__(self) -> Any:
        from sklearn import utils

        return utils.Tags(
            estimator_type="classifier",
            target_tags=utils.TargetTags(required=True),
            classifier_tags=utils.ClassifierTags(poor_score=bool(self._INPUT)),
            input_tags=utils.InputTags(**self._INPUT),
        )
