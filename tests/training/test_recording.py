from contextlib import closing

import pytest
import sqlalchemy as sa

from milter.config import HistorySettings, Settings
from milter.scoring.judge import Incoming, decide
from milter.scoring.verdict import Verdict
from milter.store.history.schema import state
from milter.store.history.search import Query
from milter.training import recording
from milter.training.history import History
from milter.training.recording import Recorder
from tests.harness.programs import wait_until
from tests.history import ANN, BOB, message


@pytest.fixture(autouse=True)
def quick_writes(monkeypatch):
    monkeypatch.setattr(recording, "WRITE_SECONDS", 0.01)


def decision(settings, user=ANN):
    return decide(None, [Incoming(message(), [user])], settings)[0]


def test_recipients_with_the_same_verdict_share_an_entry(tmp_path):
    settings = Settings(database=str(tmp_path / "site.db"), history=HistorySettings())
    blocked = decision(settings, "cy@example.org")._replace(verdict=Verdict("spam", 9, 1, "user-block"))
    with closing(Recorder(on_dropped=pytest.fail)) as recorder:
        recorder.keep_up(settings)
        recorder.record([decision(settings), blocked, decision(settings, BOB)], "lmtp", "4Ab")
    found = {entry.record.verdict.reason: entry.record.users for entry in History(settings).matching(Query())}
    assert found == {"unscored": (ANN, BOB), "user-block": ("cy@example.org",)}


def test_behind_a_lock_verdicts_are_dropped_and_counted_and_nobody_waits(location, monkeypatch):
    monkeypatch.setattr(recording, "MAX_WAITING", 5)
    settings, drops = Settings(database=location, history=HistorySettings()), []
    with closing(History(settings)) as history:
        with closing(Recorder(drops.append)) as recorder, history.database.writing():
            recorder.keep_up(settings)
            for _ in range(50):
                recorder.record([decision(settings)], "milter", "")
            assert sum(drops) >= 40
            monkeypatch.setattr(recording, "STOP_SECONDS", 30)
        with history.database.reading() as connection:
            assert connection.scalar(sa.select(state.c.dropped)) == sum(drops)
        assert len(list(history.matching(Query()))) == 50 - sum(drops)


def test_a_broken_store_is_logged_once_and_recording_resumes(tmp_path, caplog):
    settings, drops = Settings(database=str(tmp_path / "site.db"), history=HistorySettings()), []
    (file := tmp_path / "site.db-history").write_bytes(b"not a database" * 100)
    with closing(Recorder(drops.append)) as recorder:
        recorder.keep_up(settings)
        for count in (1, 2):
            recorder.record([decision(settings)], "milter", "")
            wait_until(lambda count=count: sum(drops) == count)
        file.unlink()
        wait_until(lambda: "lacks 2 verdicts" in caplog.text)
        recorder.record([decision(settings)], "milter", "")
    assert caplog.text.count("are not being kept") == 1
    assert len(list(History(settings).matching(Query()))) == 1
