import time

import pytest

from tests.harness.dovecot import Dovecot
from tests.harness.person import Person
from tests.harness.provider import Customer, Provider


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


@pytest.fixture
def provider(tmp_path):
    with Provider(tmp_path) as server:
        yield server


@pytest.fixture
def customer(provider, tmp_path):
    return Customer(provider, tmp_path)
