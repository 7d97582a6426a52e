"""Gmail's layout and other providers' habits, against an imitation."""

import pytest

from milter.imap import retrainer
from tests.harness.person import letter
from tests.harness.programs import wait_until
from tests.harness.provider import ALL, CAPABILITIES, DRAFTS, INBOX, SENT, SPAM, TRASH
from tests.harness.wire import crlf
from tests.integration.test_watch import started, stop
from tests.mail import demo_mail

SEEN = "\\Seen"
either_search = pytest.mark.parametrize(
    "capabilities", [CAPABILITIES, CAPABILITIES.replace(" X-GM-EXT-1", "")], ids=["gmail", "standard"]
)


@pytest.fixture
def pauses(monkeypatch):
    """Those that a retrain asks for. It does not wait."""
    asked = []
    monkeypatch.setattr(retrainer, "time", type("Clock", (), {"sleep": asked.append}))
    return asked


@either_search
def test_archived_mail_is_learnt_from_all_mail_but_not_sent_mail_or_drafts(provider, customer, capabilities):
    provider.capabilities = capabilities
    mail = {label: provider.put(label, letter(), SEEN) for label in (None, INBOX, SPAM, SENT, DRAFTS, TRASH)}
    customer.run("retrain")
    learnt = {label: customer.label(each.raw) for label, each in mail.items()}
    assert learnt == {None: "ham", INBOX: "ham", SPAM: "spam", SENT: None, DRAFTS: None, TRASH: None}

    provider.relabel(mail[SPAM], None)
    provider.relabel(mail[None], SPAM)
    provider.relabel(mail[INBOX], None)
    customer.run("retrain")
    assert [customer.label(mail[label].raw) for label in (SPAM, None, INBOX)] == ["ham", "spam", "ham"]


@either_search
@pytest.mark.parametrize("ham", ["", f'ham = ["INBOX", "{ALL}"]', f'ham = ["{ALL}"]'])
def test_sort_moves_spam_that_all_mail_shows_too(provider, customer, trained_db, capabilities, ham):
    provider.capabilities = capabilities
    customer.config.write_text(provider.account() + ham)
    spam = [provider.put(INBOX, crlf(raw)) for raw in demo_mail("unseen-spam")]
    archived = provider.put(None, b"To: another@example.org\r\n" + spam[0].raw)
    customer.run("sort")
    moved = [mail for mail in spam if mail.label == SPAM]
    assert len(moved) > len(spam) / 2
    assert archived.label is None

    provider.relabel(moved[0], INBOX)
    customer.run("sort")
    assert (moved[0].label, customer.label(moved[0].raw), customer.label(moved[1].raw)) == (
        INBOX,
        "ham",
        None,
    )


def test_a_watching_sort_moves_spam_and_never_asks_for_the_status_of_the_selected_folder(
    provider, customer, trained_db
):
    with customer.running("sort", "--watch") as process:
        started(process)
        wait_until(lambda: provider.count("IDLE"))
        spam = [provider.put(INBOX, crlf(raw)) for raw in demo_mail("unseen-spam")]
        rescued = wait_until(lambda: [mail for mail in spam if mail.label == SPAM])[0]
        provider.relabel(rescued, None)
        wait_until(lambda: customer.label(rescued.raw) == "ham")
        stop(process)
    assert not provider.status_of_selected


def test_on_trial_sort_moves_nothing_and_afterwards_it_does(provider, customer, trained_db):
    customer.config.write_text(f"trial = true\n{provider.account()}")
    for raw in demo_mail("unseen-spam"):
        provider.put(INBOX, crlf(raw))
    assert "nothing is moved" in customer.run("sort").stderr
    assert provider.count("SELECT") == provider.count("UID MOVE") == 0
    customer.config.write_text(provider.account())
    provider.put(INBOX, crlf(demo_mail("train-spam")[0]))
    customer.run("sort")
    assert len(provider.folders[SPAM]) == 1  # what came during the trial stays where it is


@pytest.mark.parametrize(
    "habit",
    [
        {"uids_in_a_line": 2},
        {"wants_id": True},
        {"override": lambda command: command.startswith("ID") and "BAD not after all"},
        {"override": lambda command: command.startswith("AUTH") and "NO [AUTHENTICATIONFAILED] no"},
    ],
    ids=["search in several lines", "ID before SELECT", "ID refused", "PLAIN refused"],
)
def test_it_learns_everything_from_a_server_with_a_habit(provider, customer, habit):
    vars(provider).update(habit)
    spam = [provider.put(SPAM, letter()) for _ in range(5)]
    customer.run("retrain")
    assert {customer.label(mail.raw) for mail in spam} == {"spam"}


@pytest.mark.parametrize(
    "refusal",
    [
        "NO [LIMIT] slow down",
        "NO [UNAVAILABLE] try later",
        "BAD Request is throttled",
        "NO Server Unavailable. 15",
        "* BYE [OVERQUOTA] Account exceeded command or bandwidth limits",
    ],
)
def test_it_backs_off_from_a_throttling_server_says_so_and_fails(provider, customer, pauses, refusal):
    for _ in range(200):
        provider.put(SPAM, letter())
    provider.override = lambda command: "FETCH" in command and refusal
    assert "the server is throttling us" in customer.run("retrain", status=1).stderr
    assert pauses == list(retrainer.THROTTLED_PAUSES)
    assert provider.count("UID FETCH") <= 16


def test_too_many_connections_are_not_taken_for_a_wrong_password(provider, customer):
    provider.override = lambda command: "AUTH" in command and "NO [ALERT] Too many simultaneous connections."
    assert "cannot log in just now" in customer.run("retrain", status=1).stderr


def test_it_carries_on_when_the_throttling_ends(provider, customer, pauses):
    for _ in range(200):
        provider.put(SPAM, letter())
    provider.override = lambda command: "FETCH 129," in command and not pauses and "NO [LIMIT] slow down"
    assert "trying again in 2 s" in customer.run("retrain").stderr
    assert len(customer.labels()) == 200


def test_one_message_that_is_unavailable_is_not_taken_for_throttling(provider, customer, pauses):
    spam = [provider.put(SPAM, letter()) for _ in range(5)]
    provider.override = lambda command: command.startswith("UID FETCH 1") and "NO [UNAVAILABLE] try later"
    for _ in range(2):
        assert "1 not given by the server" in customer.run("retrain").stdout
    assert ([customer.label(mail.raw) for mail in spam], pauses) == ([None, *["spam"] * 4], [])
