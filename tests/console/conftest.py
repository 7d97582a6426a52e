import pytest

from milter.config import HistorySettings, Settings
from tests.console.client import signed_in


@pytest.fixture
def settings(trained_db):
    return Settings(database=str(trained_db), history=HistorySettings())


@pytest.fixture
def client(settings):
    return signed_in(settings)
