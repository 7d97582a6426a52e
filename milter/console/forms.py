"""What every form shares: reading numbers, and going back to its page with a notice."""

import re

from flask import abort, flash, redirect, request, url_for
from flask.typing import ResponseReturnValue

MAX_NOTICE = 500  # characters; it travels in a cookie


def numbers(name: str) -> list[int]:
    values = request.values.getlist(name)
    if not all(re.fullmatch(r"[0-9]{1,18}", value) for value in values):
        abort(400, f"`{name}` must be a number.")
    return [int(value) for value in values]


def number(name: str, default: int | None = None) -> int:
    if values := numbers(name):
        return values[0]
    return abort(400, f"The form has no `{name}`.") if default is None else default


def this_page() -> str:
    """The path that a form on this page comes back to."""
    return request.script_root + request.full_path.rstrip("?") if request.method == "GET" else back()


def back() -> str:
    """The page that the form was on. Only a path is taken, so that it cannot lead to another site."""
    path = request.form.get("back", "")
    return path if re.fullmatch(r"/(?![/\\])[!-~]*", path) else url_for("overview.show")


def done(text: str, run: int | None = None, kind: str = "done") -> ResponseReturnValue:
    """With a `run`, the notice offers to undo it."""
    flash({"text": text[:MAX_NOTICE], "run": run, "kind": kind})  # type: ignore[arg-type]
    return redirect(back(), 303)
