import re
import time
from contextlib import closing

import pytest
from msgspec.structs import replace

from milter.config import Address, ConsoleSettings
from milter.console.access import COOKIE, OPEN_TO_ALL
from milter.console.address import base_url, sign_in_link
from milter.console.app import create_app
from milter.errors import NbmilterError
from milter.store.sign_ins import LINK_SECONDS, SESSION_SECONDS, SignIns
from milter.training.rules import list_rules
from tests.console.client import signed_in, submit


def rules_of(client):
    site = client.application.extensions["nbmilter"]
    return list_rules(site.database, site.settings)


def test_every_page_and_action_needs_a_session(settings):
    app = create_app(settings)
    closed = [rule for rule in app.url_map.iter_rules() if rule.endpoint not in OPEN_TO_ALL]
    assert len(closed) > 10
    for rule in closed:
        method = "GET" if "GET" in rule.methods else "POST"
        response = app.test_client().open(re.sub("<.*>", "1", rule.rule), method=method)
        assert (response.status_code, "console --link" in response.text) == (401, True)
        assert "default-src 'none'" in response.headers["Content-Security-Policy"]


def test_links_work_once_and_they_and_sessions_expire(location, monkeypatch):
    with closing(SignIns(location)) as sign_ins:
        used, late = sign_ins.new_link(), sign_ins.new_link()
        assert not sign_ins.is_signed_in(used)
        session, now = sign_ins.sign_in(used), time.time()
        assert not any(map(sign_ins.sign_in, (used, session, "", "\0\ud800")))
        assert not any(session.encode() in file.read_bytes() for file in sign_ins.files() if file.exists())
        monkeypatch.setattr(time, "time", lambda: now + LINK_SECONDS + 1)
        assert (sign_ins.sign_in(late), sign_ins.is_signed_in(session)) == (None, True)
        monkeypatch.setattr(time, "time", lambda: now + SESSION_SECONDS + 1)
        assert not sign_ins.is_signed_in(session)


def test_checking_a_link_does_not_use_it_up(settings):
    client, link = create_app(settings).test_client(), sign_in_link(settings)
    assert "Set-Cookie" not in client.head(link).headers
    assert [client.get(link).status_code for _ in range(2)] == [303, 401]


def test_signing_out_ends_the_session_on_the_server(client):
    session = client.get_cookie(COOKIE).value
    submit(client, "/sign-out")
    client.set_cookie(COOKIE, session)
    assert client.get("/").status_code == 401


@pytest.mark.parametrize(
    ("host", "status"),
    [("localhost:9000", 200), ("[::1]:8895", 200), ("rebound.example", 400), ("localhost.example", 400)],
)
def test_only_its_own_host_names_are_served(settings, host, status):
    response = create_app(settings).test_client().get("/static/icon.svg", headers={"Host": host})
    assert response.status_code == status


def test_a_form_from_elsewhere_or_from_another_session_changes_nothing(client, settings):
    form = {"action": "allow", "sender": "a@example.org"}
    ours, theirs = (
        re.search(r'"csrf" value="(\w+)', each.get("/").text)[1] for each in (client, signed_in(settings))
    )
    for csrf, site in (
        ("", "same-origin"),
        ("é", "same-origin"),
        (theirs, "same-origin"),
        (ours, "same-site"),
    ):
        response = client.post("/rules/add", data={**form, "csrf": csrf}, headers={"Sec-Fetch-Site": site})
        assert (response.status_code, "nothing was changed" in response.text) == (403, True)
    assert not rules_of(client)
    submit(client, "/rules/add", **form)
    assert rules_of(client)


@pytest.mark.parametrize(
    "back", ["//elsewhere.example", "/\\elsewhere.example", "https://elsewhere.example", "/\t/a"]
)
def test_a_form_leads_back_only_to_this_site(client, back):
    assert submit(client, "/history/correct", back=back).history[0].location == "/"


def test_behind_a_tls_proxy_the_link_and_the_cookie_are_for_its_url(settings):
    settings = replace(settings, console=ConsoleSettings(url="https://mail.example.org/spam/"))
    start, _, path = sign_in_link(settings).partition("/spam")
    response = create_app(settings).test_client().get(path, base_url=f"{start}/spam")
    assert (start, response.location) == ("https://mail.example.org", "/spam/")
    assert all(part in response.headers["Set-Cookie"] for part in ("Secure", "HttpOnly", "Path=/spam"))


@pytest.mark.parametrize(
    ("listen", "url"),
    [
        ("0.0.0.0:8895", None),
        ("unix:console.sock", None),
        ("0.0.0.0:8895", "http://localhost"),
        ("127.0.0.1:8895", "http://mail.example.org"),
        ("127.0.0.1:8895", "mail.example.org"),
        ("127.0.0.1:8895", "https://["),
    ],
)
def test_settings_that_would_show_mail_in_the_clear_are_refused(settings, listen, url):
    with pytest.raises(NbmilterError, match="`url`"):
        base_url(replace(settings, console=ConsoleSettings(Address(listen), url)))
