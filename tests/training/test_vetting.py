import pytest

from milter.training import batch_test
from tests.site import Site, mail

ANN, BOB = ("--user", "ann@example.org"), ("--user", "bob@example.org")


@pytest.fixture
def site(tmp_path):
    return Site(tmp_path / "site.db")


def newsletter(count, start=0):
    return [b"From: news@example.com\n" + raw.partition(b"\n")[2] for raw in mail("news", count, start)]


def folders(start):
    return mail("spam", 60, start), mail("ham", 60, start)


@pytest.mark.parametrize("swapped", range(3))
def test_swapped_folders_are_kept_out_of_a_first_run_and_other_accounts_go_on(site, swapped):
    accounts = {f"user{n}": folders(100 * n)[:: -1 if n == swapped else 1] for n in range(3)}
    assert site.retrain(**accounts) == [f"user{swapped}"]
    assert site.counts() == (120, 120)
    assert "spam" not in site.check(mail("ham", 10, 900), "--user", f"user{swapped}")


def test_swapping_the_only_accounts_folders_changes_nothing_until_they_are_mended(site):
    site.retrain(ann=folders(0))
    before = site.scores()
    assert site.retrain(ann=folders(0)[::-1]) == ["ann"]
    assert site.scores() == before
    assert "held back" in site.status()["problems"][0]
    assert site.retrain(ann=folders(0)) == []
    assert (site.scores(), site.status()["problems"]) == (before, [])


def test_an_account_with_quite_different_mail_is_let_in(site):
    site.retrain(ann=folders(0))
    assert site.retrain(bob=(mail("lottery", 60), mail("physics", 60))) == []


def test_a_flood_of_wrong_labels_is_kept_out_with_evidence_unless_forced(site):
    before, flood = site.train(100, *ANN).scores(), mail("ham", 500, 1000)
    assert (
        "kept out of the shared model: other mail contradicts 100%" in site.learn("spam", flood, *BOB).stderr
    )
    assert site.scores() == before
    site.learn("spam", flood[:1], *BOB, "--force")
    assert site.counts() == (600, 100)


def test_a_trickle_of_wrong_labels_stays_personal(site):
    before = site.train(100, *ANN).scores()
    for start in range(1000, 1040, 10):
        site.learn("spam", mail("ham", 10, start), *BOB)
    site.run("rebuild")
    assert site.scores() == before
    assert site.status()["users"]["bob@example.org"]["personal"] == 40


def test_two_people_who_disagree_about_a_newsletter_each_get_their_way(site):
    site.train(100, *ANN).learn("ham", mail("ham", 5, 500), *BOB)
    for issue in newsletter(5):
        site.learn("ham", [issue], *ANN)
        site.learn("spam", [issue], "--user", "Bob+news@Example.org")
    for _ in ("as learnt", "rebuilt"):
        assert set(site.check(newsletter(5, 100), *BOB)) == {"spam"}
        assert "spam" not in site.check(newsletter(5, 100), *ANN)
        site.run("rebuild")


def test_a_user_can_change_their_mind(site):
    site.train(100, *ANN).learn("ham", newsletter(10), *ANN)
    for issue in newsletter(3, 10):
        site.learn("spam", [issue], *BOB)
    assert set(site.check(newsletter(5, 100), *BOB)) == {"spam"}
    site.learn("ham", newsletter(5, 20), *BOB)
    for _ in ("as learnt", "rebuilt"):
        assert "spam" not in site.check(newsletter(5, 100), *BOB)
        site.run("rebuild")


def test_a_lone_users_correction_is_for_everyone(site):
    site.train(100, *ANN).learn("spam", mail("ham", 1, 500), *ANN)
    assert site.check(mail("ham", 1, 500)) == ["spam"]


def test_undoing_a_held_run_frees_the_good_labels_that_were_held_with_it(site):
    site.train(100, *ANN).learn("spam", mail("ham", 500, 1000), *BOB)
    site.learn("spam", mail("spam", 30, 2000), *BOB)
    assert site.status()["users"]["bob@example.org"]["held"] == 530
    site.run("undo", "3")
    assert (site.counts(), site.status()["problems"]) == ((130, 100), [])


def test_held_labels_that_were_forgotten_do_not_hold_back_later_ones(site):
    flood = mail("ham", 200, 1000)
    site.train(100, *ANN).learn("spam", flood, *BOB)
    site.run("forget", "-", *BOB, raws=flood)
    site.learn("spam", mail("spam", 30, 2000), *BOB)
    assert (site.counts(), site.status()["problems"]) == ((130, 100), [])


def test_undoing_the_run_that_mended_swapped_folders_does_not_let_the_swap_in(site):
    site.retrain(ann=folders(0))
    before = site.scores()
    assert site.retrain(ann=folders(0)[::-1]) == ["ann"]
    assert site.retrain(ann=folders(0)) == []
    site.run("undo", "last")
    assert site.scores() == before
    assert "held back" in site.status()["problems"][0]


def test_undoing_a_forced_run_holds_back_again_all_that_it_released(site):
    flood = mail("ham", 200, 1000)
    before = site.train(100, *ANN).scores()
    site.learn("spam", flood, *BOB)
    site.learn("spam", mail("spam", 1, 2000), *BOB, "--force")
    assert "201 labels" in site.run("undo", "last").stderr
    assert (site.counts(), site.scores()) == ((100, 100), before)
    assert site.status()["users"]["bob@example.org"]["held"] == 200


def test_a_held_batch_at_the_cap_evicts_nothing(tmp_path):
    (config := tmp_path / "config.toml").write_text("ledger.max_messages = 200")
    site = Site(tmp_path / "site.db", "--config", config).train(100, *ANN)
    before = site.scores()
    site.learn("spam", mail("ham", 150, 1000), *BOB)
    site.run("rebuild")
    assert (site.counts(), site.scores()) == ((100, 100), before)


@pytest.mark.parametrize("count", [5, 19])
@pytest.mark.parametrize("others", [(), BOB])
def test_good_messages_that_are_junked_at_once_change_only_their_own_verdicts(site, count, others):
    site.train(200, *ANN).learn("ham", mail("ham", 1, 500), *(others or ANN))
    slipped = mail("ham", count, 1000)
    site.learn("spam", slipped, *ANN)
    for _ in ("as learnt", "rebuilt"):
        assert set(site.check(slipped, *ANN)) == {"spam"}
        assert "spam" not in site.check(mail("ham", 100, 2000), *ANN)
        site.run("rebuild")


def test_a_first_run_trains_no_more_small_models_for_more_users(site, monkeypatch):
    trained, train = [], batch_test.train
    monkeypatch.setattr(batch_test, "train", lambda *args: (trained.append(1), train(*args)))
    accounts = {f"user{n}": (mail("spam", 10, 10 * n), mail("ham", 10, 10 * n)) for n in range(30)}
    assert site.retrain(**accounts) == []
    assert len(trained) == batch_test.GROUPS


def test_unscored_notes_that_a_rule_files_in_junk_day_after_day_do_not_vouch_for_each_other(site):
    notes = [b"From: colleague@example.org\n" + raw.partition(b"\n")[2] for raw in mail("ham", 170, 1000)]
    site.train(200, *ANN)
    for start in range(0, 150, 15):
        assert site.retrain(bob=(notes[start : start + 15], [])) == []
    site.run("rebuild")
    assert {each["state"] for each in site.labels("--user", "bob")} == {"doubtful"}
    assert set(site.check(notes[150:])) == {"ham"}
