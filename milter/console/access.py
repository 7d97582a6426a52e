"""Who may see the console, and what a browser may do with its pages.

Every request is checked here, so a new page is closed by default. Loopback is no proof of anything: other
users share the machine, and any web page can make a browser send requests there.
"""

import hmac
from urllib.parse import urlsplit

from flask import Blueprint, Response, abort, g, redirect, request, url_for
from flask.typing import ResponseReturnValue

from milter.console.site import current_site

COOKIE = "nbmilter_session"
OPEN_TO_ALL = ("access.sign_in", "static")
HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; form-action 'self';"
        " base-uri 'none'; frame-ancestors 'none'"
    ),
    "Cache-Control": "no-store",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
}

blueprint = Blueprint("access", __name__)


@blueprint.before_app_request
def guard() -> None:
    # A page elsewhere can point its own name at this address (DNS rebinding), but cannot change the Host.
    if _host_name() not in current_site().host_names:
        abort(400, "The console is not served under this host name. Behind a proxy, set `url` in [console].")
    if request.endpoint in OPEN_TO_ALL:
        return
    if not (_session() and current_site().sign_ins.is_signed_in(_session())):
        abort(401, "You are not signed in." + (" Nothing was changed." if request.method == "POST" else ""))
    if request.method not in ("GET", "HEAD"):
        ours = request.headers.get("Sec-Fetch-Site", "same-origin") == "same-origin"
        if not (ours and hmac.compare_digest(request.form.get("csrf", "").encode(), csrf_token().encode())):
            abort(403, "This form is out of date, so nothing was changed. Reload its page and try again.")
    g.signed_in = True


@blueprint.after_app_request
def restrict(response: Response) -> Response:
    response.headers.update(HEADERS)
    return response


@blueprint.app_template_global()
def csrf_token() -> str:
    return hmac.new(_session().encode(errors="replace"), b"csrf", "sha256").hexdigest()


@blueprint.get("/sign-in")
def sign_in() -> ResponseReturnValue:
    if request.method == "HEAD":  # a program that checks links must not use this one up
        return ""
    if not (session := current_site().sign_ins.sign_in(request.args.get("token", ""))):
        abort(401, "This link has been used, or has expired.")
    response = redirect(url_for("overview.show"), 303)
    path = request.script_root or "/"
    response.set_cookie(COOKIE, session, path=path, secure=current_site().tls, httponly=True, samesite="Lax")
    return response


@blueprint.post("/sign-out")
def sign_out() -> ResponseReturnValue:
    current_site().sign_ins.sign_out(_session())
    response = redirect(url_for("overview.show"), 303)
    response.delete_cookie(COOKIE, path=request.script_root or "/")
    return response


def _session() -> str:
    return request.cookies.get(COOKIE, "")


def _host_name() -> str | None:
    try:
        return urlsplit("//" + request.headers.get("Host", "")).hostname
    except ValueError:
        return None
