import shutil
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from milter.store.database import Database
from tests.harness.cli import run_cli
from tests.harness.postgresql import PostgreSQL
from tests.mail import demo_mbox

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=HealthCheck
)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def no_real_config(tmp_path_factory):
    """Neither the tests nor the programs that they start may find this machine's own config."""
    empty = tmp_path_factory.mktemp("config") / "config.toml"
    empty.touch()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("NBMILTER_CONFIG", str(empty))
        patch.setenv("XDG_DATA_HOME", str(empty.parent))
        patch.delenv("NBMILTER_DB", raising=False)
        yield


@pytest.fixture
def nbmilter(tmp_path):
    """Runs a command in this process, on a database that starts empty."""
    return lambda *args, input=None: run_cli(tmp_path / "nbmilter.db", *args, input=input)


@pytest.fixture(scope="session")
def demo_database(tmp_path_factory, no_real_config):
    database = tmp_path_factory.mktemp("demo") / "demo.db"
    for label in ("spam", "ham"):
        assert run_cli(database, "learn", label, demo_mbox(f"train-{label}")).exit_code == 0
    return database


@pytest.fixture
def trained_db(demo_database, tmp_path):
    """A database trained on the demo mail. It is also the one that the `nbmilter` fixture uses."""
    return Path(shutil.copy(demo_database, tmp_path / "nbmilter.db"))


@pytest.fixture
def scratch():
    """A folder that servers' own users can enter, short enough for unix sockets."""
    with tempfile.TemporaryDirectory(prefix="nb", dir="/tmp") as folder:
        Path(folder).chmod(0o755)
        yield Path(folder)


@pytest.fixture(scope="session")
def postgresql():
    with PostgreSQL() as server:
        yield server


@pytest.fixture(params=["sqlite", "postgresql"])
def location(request, tmp_path):
    """The path or URL of an empty database, of each kind."""
    if request.param == "sqlite":
        return str(tmp_path / "site.db")
    return request.getfixturevalue("postgresql").new_database()


@pytest.fixture
def database(location):
    database = Database(location)
    yield database
    database.close()
