"""What is stored under a name that an alias or a local domain has since changed."""

from contextlib import closing

import pytest

from milter.config import HistorySettings, Settings
from milter.store.database import Database
from milter.store.history import changes, search
from milter.store.history.search import Query
from milter.training.history import History
from milter.training.runs import release_held
from milter.training.teaching import erase_user
from tests.history import entry, message
from tests.senders import ANN, BOB, CONFIG, NEWS, RuledSite, issues
from tests.site import mail

RENAMINGS = ['local_domains = ["example.test"]\n', f'[aliases]\n"{ANN}" = "ann"\n']


@pytest.mark.parametrize("renaming", RENAMINGS, ids=["domain", "alias"])
def test_rules_and_labels_hold_are_listed_and_are_erased(tmp_path, renaming):
    site = RuledSite(tmp_path).train(30)
    site.run("block", "@pest.example", "--user", ANN)
    site.correct("spam", issues("ham", 3), ANN)
    typed, learnt = issues("ham", 1, "a@pest.example", start=6000), issues("ham", 1, start=6001)
    assert site.reasons(typed + learnt, ANN) == {"user-block", "learnt-block"}

    site.config.write_text(CONFIG + renaming)
    for name in (ANN, "ann"):
        assert site.reasons(typed + learnt, name) == {"user-block", "learnt-block"}
        assert {rule["sender"] for rule in site.rules("--user", name)} == {"@pest.example", NEWS}
        assert len(site.labels("--user", name)) == 3
    assert site.reasons(typed, BOB) == {"model"}
    assert "block" in site.run("explain", "-", "--user", ANN, raws=typed).stdout

    site.run("allow", "@pest.example", "--user", ANN)
    assert site.reasons(typed, ANN) == {"user-allow"}

    site.run("forget", "--user", ANN)
    assert (site.rules(), len(site.labels())) == ([], 60)


def test_the_history_is_searched_and_erased_under_every_name(location):
    settings = Settings(database=location, history=HistorySettings(), aliases={ANN: "ann"})
    with closing(History(settings)) as history, closing(Database(location)) as database:
        recipients = [(ANN,), ("ann",), (ANN, "ann"), (ANN, BOB), (BOB,)]
        changes.add(history.database, [entry(message(str(users)), users=users) for users in recipients])
        assert len(history.page(Query(user=ANN), limit=4)) == 4
        assert erase_user(database, settings, ANN).from_history == 4
        assert [each.record.users for each in history.matching(Query())] == [(BOB,), (BOB,)]
        assert search.stored_users(history.database) == [BOB]


@pytest.mark.parametrize("renaming", RENAMINGS, ids=["domain", "alias"])
def test_spam_in_a_users_own_name_does_not_block_their_address(tmp_path, renaming):
    site = RuledSite(tmp_path, renaming).train(30)
    site.correct("spam", issues("spam", 3, ANN), ANN)
    assert site.reasons(issues("ham", 1, ANN), ANN) == {"model"}


def test_a_renamed_user_is_counted_once_and_their_held_labels_are_released(tmp_path):
    site = RuledSite(tmp_path).train(100, "--user", ANN)
    site.learn("spam", mail("ham", 200, 1000), "--user", ANN)
    site.config.write_text(CONFIG + RENAMINGS[0])
    site.learn("ham", mail("ham", 1), "--user", ANN)
    assert site.status()["users"] == {"ann": {"spam": 300, "ham": 100, "personal": 0, "held": 200}}
    with closing(Database(site.location)) as database:
        assert release_held(database, Settings(local_domains=["example.test"]), "ann") == 200
