import random
import stat
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
import sqlalchemy as sa

from milter.config import MEGABYTE, HistorySettings, Settings
from milter.errors import NbmilterError
from milter.store.history import changes, counts, schema
from milter.store.history.schema import HistoryDatabase
from milter.store.history.search import Query
from milter.training import history as use_case
from milter.training.history import History, NotInHistory
from tests.history import ANN, BOB, entry, message


@pytest.fixture
def history(location):
    with closing(History(Settings(database=location, history=HistorySettings()))) as opened:
        yield opened


def subjects(history, **query):
    return [found.subject for found in history.matching(Query(**query))]


def rows(history):
    with history.database.reading() as connection:
        tables = (schema.entries, schema.details, schema.recipients)
        return [connection.scalar(sa.select(sa.func.count()).select_from(table)) for table in tables]


def expire(history, **limits):
    while changes.expire(history.database, HistorySettings(**limits)):
        pass


def test_an_entry_comes_back_as_it_was(history):
    stored = entry(message("Grüße\0"), "spam", (ANN, BOB), queue_id="4Ab", rejected=True, other_flag=False)
    changes.add(history.database, [stored])
    assert history.entries([1]) == [stored._replace(id=1)]


def test_each_filter_looks_in_its_own_place(history):
    mail = [
        entry(message("ÜBER 50%_off", "Shop <news@shop.example>"), "spam", days_ago=2, other_flag=False),
        entry(message("About the shop"), users=(ANN, BOB), queue_id="4Ab", other_flag=False),
        entry(message("4Ab is 50 off"), users=(BOB,), queue_id="4Abc"),
    ]
    changes.add(history.database, mail)
    offer, about, other = (each.subject for each in mail)
    assert subjects(history) == [other, about, offer]
    assert subjects(history, text="SHOP") == [about, offer]
    assert subjects(history, sender="shop") == subjects(history, subject="über 50%_") == [offer]
    assert subjects(history, verdict="spam") == subjects(history, disagreements=True) == [offer]
    assert subjects(history, subject="shop") == subjects(history, queue_id="4Ab") == [about]
    assert subjects(history, user="Bob+x@example.org") == [other, about]
    assert subjects(history, user=ANN, since=mail[0].time + 1) == [about]
    assert subjects(history, subject="\0'\n%") == []


def test_pages_miss_and_repeat_nothing_though_times_are_equal(history, monkeypatch):
    monkeypatch.setattr(use_case, "PAGE", 2)
    changes.add(history.database, [entry()] * 5)
    assert [found.id for found in history.matching(Query())] == [5, 4, 3, 2, 1]


def test_old_mail_is_hidden_at_once_and_then_deleted_and_its_id_is_not_reused(history):
    changes.add(history.database, [entry(days_ago=29)] + [entry(days_ago=31, users=(ANN, BOB))] * 600)
    assert len(subjects(history)) == 1
    for number in (2, 0, 10**30):
        with pytest.raises(NotInHistory, match=f"no message {number} .* 30 days"):
            history.entries([1, number])
    expire(history)
    assert rows(history) == [1, 1, 1]
    changes.add(history.database, [entry()])
    assert history.page(Query(), 1)[0].id == 602


def test_the_oldest_go_so_that_the_file_stays_near_its_size(history):
    chance = random.Random(0)
    for batch in range(30):
        texts = (chance.randbytes(chance.randint(100, 3000)).hex(" ", 4) for _ in range(50))
        changes.add(history.database, [entry(message(f"batch {batch}", text=text)) for text in texts])
        expire(history, max_mb=1)
    kept = subjects(history)
    assert kept[:50] == ["batch 29"] * 50
    assert 200 < len(kept) < 500
    assert rows(history) == [len(kept)] * 3
    if history.database.path:
        assert history.database.size() < 1.25 * MEGABYTE


def test_erasing_a_user_leaves_no_trace_and_spares_other_peoples_mail(history):
    mail = [entry(message("Diagnosis"), users=(ANN,)), entry(message("Party"), users=(ANN, BOB))]
    changes.add(history.database, mail)
    assert changes.erase_user(history.database, ANN) == 2
    [party] = history.matching(Query())
    assert (party.subject, party.record.users, rows(history)) == ("Party", (BOB,), [1, 1, 1])
    for file in filter(lambda file: file.exists(), history.database.files()):
        assert not any(trace in file.read_bytes() for trace in (ANN.encode(), b"diagnosis"))
        assert stat.S_IMODE(file.stat().st_mode) == 0o600
    assert changes.erase_user(history.database, BOB) == 1
    with history.database.reading() as connection:
        assert connection.scalar(sa.select(schema.state.c.bytes)) == 0


def test_erasing_creates_no_history(history):
    assert changes.erase_user(history.database, ANN) == 0
    assert not history.database.exists()


def test_workers_that_start_together_lose_nothing(history, location):
    def work(_):
        with closing(HistoryDatabase(location)) as database:
            for _ in range(5):
                changes.add(database, [entry()] * 3)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))
    assert sorted(found.id for found in history.matching(Query())) == list(range(1, 61))


def test_the_history_and_the_ledger_do_not_wait_for_each_other(history, database):
    changes.add(history.database, [entry()])
    with database.writing():
        changes.add(history.database, [entry()])
    assert len(subjects(history)) == 2


def test_a_damaged_file_is_named(tmp_path):
    (tmp_path / "site.db-history").write_bytes(b"not a database" * 100)
    with pytest.raises(NbmilterError, match=r"site\.db-history is damaged; delete it"):
        changes.add(HistoryDatabase(str(tmp_path / "site.db")), [entry()])


def test_counts_by_period_and_by_user(history):
    old, new = entry(verdict="spam", days_ago=2), entry(users=(ANN, BOB), other_flag=True)
    changes.add(history.database, [old, new])
    bounds = [0, new.time, float("inf")]
    assert counts.by_period(history.database, bounds) == [{("spam", ""): 1}, {("ham", "spam"): 1}]
    assert counts.by_period(history.database, bounds, BOB) == [{}, {("ham", "spam"): 1}]
    assert counts.by_user(history.database, since=0) == {ANN: (2, 1), BOB: (1, 0)}
    assert [each.id for each in counts.scorings(history.database, [new.identity], since=new.time)] == [2]
    assert subjects(history, among=[1]) == ["Lunch"]
    assert changes.erase_messages(history.database, [new.identity]) == 2
    assert rows(history) == [0, 0, 0]
