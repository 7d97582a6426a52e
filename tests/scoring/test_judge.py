from types import SimpleNamespace

from hypothesis import given
from hypothesis import strategies as st

from milter.config import Settings
from milter.message.features import BATCH
from milter.scoring import judge as judging
from milter.scoring.judge import Incoming, decide, judge_many
from milter.scoring.verdict import UNSCORED
from milter.store.database import Database
from milter.training.current import current_model
from tests.mail import demo_mail
from tests.scoring.teaching import demo_model
from tests.senders import ANN, BOB, NEWS, RuledSite, issues

MODEL = demo_model()
SPAM, HAM = demo_mail("unseen-spam")[0], demo_mail("unseen-ham")[0]


@given(st.binary(max_size=200), st.integers(0, len(SPAM)), st.text(st.characters(), max_size=8))
def test_any_bytes_for_any_user_are_scored(junk, at, user):
    [verdict] = judge_many(MODEL, [SPAM[:at] + junk], Settings(), user)
    assert verdict.kind in ("spam", "unsure", "ham")
    assert 0 <= verdict.probability <= 1


def test_without_a_model_mail_is_unscored():
    assert judge_many(None, [SPAM], Settings()) == [UNSCORED]


def test_a_message_that_fails_is_unscored_and_logged_and_its_batch_goes_on(monkeypatch, caplog):
    extract = judging.extract_many
    monkeypatch.setattr(judging, "extract_many", lambda raws, *_: extract(raws) if all(raws) else 1 / 0)
    assert [each.kind for each in judge_many(MODEL, [SPAM, b"", HAM], Settings())] == [
        "spam",
        "unscored",
        "ham",
    ]
    assert len(caplog.messages) == 1
    assert "ZeroDivisionError" in caplog.text


def test_the_model_hears_of_each_user_once_however_the_address_is_written():
    heard = []
    model = SimpleNamespace(verdicts=lambda extracts, users, naming: heard.extend(users) or [UNSCORED])
    addresses = "<Bob+news@Example.org>", "robert@example.org", "ann@example.org", ""
    decide(model, [Incoming(HAM, addresses)], Settings(aliases={"robert@example.org": "bob@example.org"}))
    assert heard == [("bob@example.org", "ann@example.org")]


def test_a_trial_rejects_nothing_and_leaves_the_subject():
    settings = [Settings(trial=trial, subject_tag="[SPAM]") for trial in (False, True)]
    live, trial = (decide(MODEL, [Incoming(SPAM, reject_score=5)], each)[0] for each in settings)
    assert live.verdict == trial.verdict
    assert (live.rejected, live.subject_tag, trial.rejected, trial.subject_tag) == (True, "[SPAM]", False, "")


def test_a_fault_is_logged_without_the_mail_that_caused_it(monkeypatch, caplog):
    monkeypatch.setattr(judging, "extract_many", lambda raws, *_: raws[0].decode())
    assert judge_many(MODEL, [b"Subject: diagnosis \xff\n\n"], Settings()) == [UNSCORED]
    assert "UnicodeDecodeError" in caplog.text
    assert "diagnosis" not in caplog.text


def test_each_message_of_a_batch_gets_the_rules_of_its_own_recipient(tmp_path):
    site = RuledSite(tmp_path)
    site.run("block", NEWS, "--user", ANN)
    site.run("allow", NEWS, "--user", BOB)
    site.train(20)
    model = current_model(Database(str(tmp_path / "nbmilter.db")), Settings())
    recipients = [[ANN], [BOB], []] * BATCH
    mail = [Incoming(issues("ham", 1, NEWS)[0], theirs) for theirs in recipients]
    reasons = [each.verdict.reason for each in decide(model, mail, Settings())]
    assert reasons == ["user-block", "user-allow", "model"] * BATCH
