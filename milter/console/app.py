"""The Flask application. A failure is a page that says what went wrong, and quotes no mail."""

import secrets

from flask import Flask, render_template
from flask.typing import ResponseReturnValue
from werkzeug.exceptions import HTTPException

from milter.config import Settings
from milter.console import access
from milter.console.pages import overview
from milter.console.site import Site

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
    for module in (access, overview):
        app.register_blueprint(module.blueprint)
    app.register_error_handler(HTTPException, _refusal)
    return app


def _refusal(error: HTTPException) -> ResponseReturnValue:
    return render_template("error.html", status=error.code, problem=error.description), error.code or 500
