"""What the estimators and the vectorizer have in common: parameters, being fitted, and being saved.

This is all that scikit-learn's `clone`, `Pipeline` and `GridSearchCV` ask for, so nothing here derives
from its classes. Using what has not been fitted raises NotFittedError.
"""

import inspect
import sys
from abc import ABC, abstractmethod
from os import PathLike
from typing import Any, Self

from nbcore.inputs import Array


class NotFittedError(ValueError, AttributeError):
    """The model has learnt nothing. It is an AttributeError so that `hasattr(model, "classes_")` works."""


class Component(ABC):
    """Its parameters are the arguments of `__init__`, which stores each unchanged under its own name."""

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return {name: getattr(self, name) for name in inspect.signature(type(self)).parameters}

    def set_params(self, **params: Any) -> Self:
        known = self.get_params()
        if unknown := params.keys() - known.keys():
            raise ValueError(f"{type(self).__name__} has no parameter {min(unknown)!r}, only {list(known)}")
        for name, value in params.items():
            setattr(self, name, value)
        return self

    def __repr__(self) -> str:
        defaults = inspect.signature(type(self)).parameters
        changed = (
            f"{name}={value!r}"
            for name, value in self.get_params().items()
            if repr(value) != repr(defaults[name].default)
        )
        return f"{type(self).__name__}({', '.join(changed)})"

    def save(self, path: str | PathLike[str], name: str = "model") -> None:
        """Write to the SQLite file at `path`, replacing whatever was saved there under `name`."""
        from nbcore import persistence

        persistence.write(
            path, name, persistence.Saved(type(self).__name__, self.get_params(), self._state())
        )

    @classmethod
    def load(cls, path: str | PathLike[str], name: str = "model") -> Self:
        """Read what `save` wrote. It must be of this class, or of one of nbcore's derived from it."""
        import nbcore
        from nbcore import persistence

        saved = persistence.read(path, name)
        kind = cls if saved.kind == cls.__name__ else getattr(nbcore, saved.kind, None)
        if not (isinstance(kind, type) and issubclass(kind, cls)):
            raise ValueError(f"{name!r} in {path} is a {saved.kind}, not a {cls.__name__}")
        try:
            component = kind(**saved.params)
            component._restore(saved.arrays)
        except (KeyError, TypeError) as error:
            raise ValueError(f"{name!r} in {path} is damaged: {error}") from error
        return component

    @abstractmethod
    def _state(self) -> dict[str, Array]:
        """All that was learnt, in arrays that hold no Python objects."""

    @abstractmethod
    def _restore(self, state: dict[str, Array]) -> None: ...

    def _not_fitted(self) -> NotFittedError:
        kind: Any = NotFittedError
        # Code written for scikit-learn catches its class, and must have imported it to do so.
        if theirs := sys.modules.get("sklearn.exceptions"):
            kind = type(kind.__name__, (kind, theirs.NotFittedError), {"__module__": __name__})
        error: NotFittedError = kind(f"this {type(self).__name__} is not fitted: call fit first")
        return error
