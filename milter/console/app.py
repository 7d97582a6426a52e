"""The Flask application. A failure is a page that says what went wrong, and quotes no mail."""

import secrets

from flask import Flask, current_app, g, render_template
from flask.typing import ResponseReturnValue
from werkzeug.exceptions import HTTPException

from milter.config import Settings
from milter.console import access, forms, wording
from milter.console.pages import history, overview, review, rules, users
from milter.console.site import Site
from milter.errors import NbmilterError, describe
from milter.training.history import NotInHistory

MAX_REQUEST = 64 * 1024  # bytes; the largest form lists a page of ids


def create_app(settings: Settings) -> Flask:
    app = Flask(__name__)
    site = app.extensions["nbmilter"] = Site(settings)
    app.config.update(
        MAX_CONTENT_LENGTH=MAX_REQUEST,
        # Flask's own cookie only carries a notice from an action to the next page.
        SECRET_KEY=secrets.token_bytes(32),
        SESSION_COOKIE_NAME="nbmilter_notice",
        SESSION_COOKIE_SAMESITE="Strict",
        SESSION_COOKIE_SECURE=site.tls,
    )
    app.jinja_options = {"trim_blocks": True, "lstrip_blocks": True}
    app.jinja_env.filters.update(wording.FILTERS)
    app.add_template_global(forms.this_page)
    for module in (access, overview, history, review, rules, users):
        app.register_blueprint(module.blueprint)
    app.register_error_handler(Exception, _failure)
    return app


def _failure(error: Exception) -> ResponseReturnValue:
    if isinstance(error, HTTPException):
        status, problem = error.code or 500, error.description
    elif isinstance(error, NbmilterError) and g.get("signed_in"):
        status = 404 if isinstance(error, NotInHistory) else 400
        problem = f"{describe(error)[:1].upper()}{describe(error)[1:]}."
    else:
        current_app.logger.error("%s", describe(error))
        status, problem = 500, "Something failed. The console's log says what."
    back = forms.back() if g.get("signed_in") else ""
    return render_template("error.html", status=status, problem=problem, back=back), status
