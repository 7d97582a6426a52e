"""The console without a server or a browser."""

import re

from milter.console.address import sign_in_link
from milter.console.app import create_app


def signed_in(settings):
    client = create_app(settings).test_client()
    assert client.get(sign_in_link(settings).replace("127.0.0.1:8895", "localhost")).status_code == 303
    return client


def submit(client, path, **form):
    """Post as a form on one of its pages would, and follow the redirect."""
    csrf = re.search(r'name="csrf" value="(\w+)"', client.get("/rules").text)[1]
    return client.post(path, data={"csrf": csrf, **form}, follow_redirects=True)
