import time

import pytest

from tests.integration.dovecot import Dovecot
from tests.integration.person import Person


@pytest.fixture(scope="module")
def dovecot():
    with Dovecot() as server:
        yield server


@pytest.fixture
def person(dovecot, tmp_path):
    someone = Person(dovecot, tmp_path)
    with someone.imap:
        yield someone


@pytest.fixture
def days_pass(monkeypatch):
    """Moves this process's clock on."""
    real = time.time
    return lambda days: monkeypatch.setattr(time, "time", lambda: real() + days * 86400)
