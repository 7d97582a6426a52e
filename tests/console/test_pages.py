import html
import re
from datetime import date

import pytest
from hypothesis import given
from hypothesis import strategies as st

from milter.config import Address, HistorySettings, MilterSettings, Settings
from milter.console.chart import stacked_bars
from milter.console.marks import marked
from milter.console.pages.history import PAGE
from milter.store.database import Database
from milter.store.history import changes
from milter.store.history.schema import HistoryDatabase
from milter.training.demo_site import fill
from milter.training.runs import undo
from tests.console.client import signed_in, submit
from tests.harness.programs import free_port
from tests.history import ANN, BOB, entry, message
from tests.mail import as_mbox, demo_mail


@pytest.fixture
def keep(settings):
    return lambda *entries: changes.add(HistoryDatabase(settings.database), entries)


def listed(response):
    return [int(number) for number in re.findall(r'type="checkbox" name="id" value="(\d+)', response.text)]


@pytest.mark.parametrize(
    ("history", "says"), [(None, "No history is kept"), (HistorySettings(), "No mail yet")]
)
def test_a_new_site_is_told_what_to_do_on_every_page(location, history, says):
    client = signed_in(Settings(database=location, history=history))
    pages = {
        "/": says,
        "/history": says,
        "/review": "Nothing has been",
        "/rules": "No rules",
        "/users": "No users",
    }
    for page, text in pages.items():
        assert text in client.get(page).text
    assert "Still learning" in client.get("/").text


def test_the_overview_names_a_listener_that_is_down_and_dropped_verdicts(settings):
    changes.add(HistoryDatabase(settings.database), [], dropped=3)
    milter = MilterSettings(Address(f"127.0.0.1:{free_port()}"))
    text = (
        signed_in(Settings(database=settings.database, history=settings.history, milter=milter)).get("/").text
    )
    assert all(part in text for part in ("not answering", "[milter] does not answer", "lacks 3 verdicts"))


def test_older_pages_keep_the_filter(client, keep):
    keep(*[entry(verdict="spam"), entry()] * (PAGE + 2))
    first = client.get("/history?show=spam")
    older = client.get(html.unescape(re.search(r'rel="next" href="(.*?)"', first.text)[1]))
    assert listed(first) + listed(older) == list(range(2 * PAGE + 3, 0, -2))
    assert 'rel="next"' not in older.text


def test_a_day_includes_its_whole_self(client, keep):
    keep(entry(days_ago=4), middle := entry(days_ago=2), entry())
    day = date.fromtimestamp(middle.time)
    assert listed(client.get(f"/history?since={day}&until={day}")) == [2]
    assert listed(client.get("/history?since=0001-01-01&until=9999-12-31")) == [3, 2, 1]


@pytest.mark.parametrize(
    ("path", "status", "says"),
    [
        ("/history?since=tuesday", 400, "is not a date"),
        ("/history?show=x", 400, "not one of the choices"),
        ("/history?after=x", 400, "must be a number"),
        ("/history/7", 404, "no message 7 in the history"),
        ("/history/" + "9" * 30, 404, "no message 999"),
        ("/review/runs/" + "9" * 30, 400, "no run 999"),
    ],
)
def test_bad_input_is_named(client, path, status, says):
    response = client.get(path)
    assert (response.status_code, says in response.text) == (status, True)


@pytest.mark.parametrize(
    ("path", "form", "says"),
    [
        ("/history/correct", {"action": "spam", "id": [1, 9]}, "no message 9"),
        ("/history/correct", {"action": "spam"}, "Select at least one"),
        ("/history/correct", {"action": "burn", "id": 1}, "does not say what to do"),
        ("/history/correct", {"action": "block", "id": [1, 2]}, "2 has no one sender"),
        ("/history/correct", {"action": "allow", "id": [1, 3]}, "3 has no known recipient"),
        ("/history/correct", {"action": "allow", "id": [1, 4]}, "4 is not an ordinary address"),
        ("/review/undo", {"run": 99}, "no such run"),
        ("/review/settle", {"spam": "00"}, "no longer in the ledger"),
        ("/review/settle", {"ham": "xx"}, "names no message"),
        ("/review/release", {"user": ANN}, "nothing changed"),
        ("/rules/add", {"action": "allow", "sender": "nobody"}, "neither an address"),
        ("/rules/add", {"action": "blok", "sender": ANN}, "does not say what to do"),
        ("/rules/remove", {"id": 5}, "no rule 5"),
    ],
)
def test_a_stale_or_bad_form_is_named_and_changes_nothing(client, keep, nbmilter, path, form, says):
    keep(entry(), entry(message(sender="")), entry(users=()), entry(message(sender="*@example.org")))
    before = nbmilter("undo").stdout, nbmilter("rules").stdout
    assert says in submit(client, path, **form).text
    assert (nbmilter("undo").stdout, nbmilter("rules").stdout) == before


def test_a_rule_for_a_user_who_has_no_mail_is_questioned(client, keep):
    keep(entry())
    for user, questioned in ((ANN, False), ("an@example.org", True)):
        page = submit(client, "/rules/add", action="block", sender="@example.net", user=user)
        assert ("check the name" in page.text) == questioned


def test_senders_are_ruled_on_for_their_recipients_unless_for_everyone(client, keep, nbmilter):
    keep(entry(users=(ANN, BOB)), entry(message(sender="shop@example.net")))
    submit(client, "/history/correct", action="block", id=1)
    submit(client, "/history/correct", action="allow", id=2, scope="site")
    assert [line.split()[1:4] for line in nbmilter("rules").stdout.splitlines()[1:]] == [
        ["block", "carol@example.net", ANN],
        ["block", "carol@example.net", BOB],
        ["allow", "shop@example.net", "(site)"],
    ]


def test_a_held_batch_is_shown_and_can_be_let_in(client, nbmilter):
    nbmilter("learn", "spam", "-", "--user", BOB, input=as_mbox(demo_mail("train-ham")))
    assert f"labels from <bdi>{BOB}" in client.get("/review").text
    assert "Holiday cover in August" in client.get("/review/runs/3").text
    page = submit(client, "/review/release", user=BOB, back="/review").text
    assert re.search(rf"Learnt \d+ labels from {BOB}", page)
    assert "Held back" not in page


def test_labels_that_are_doubted_are_not_said_to_be_learnt(tmp_path):
    fill(settings := Settings(database=str(tmp_path / "demo.db"), history=HistorySettings()))
    client = signed_in(settings)
    good_mail = listed(client.get("/history?show=ham"))
    page = submit(client, "/history/correct", action="spam", id=good_mail, back="/review").text
    doubted = re.search(rf"Marked {PAGE} messages as spam. The other mail contradicts (\d+)", page)
    assert 0 < int(doubted[1]) <= page.count("taught by the admin")


def test_the_demo_has_mistakes_to_see_and_doubts_to_settle(tmp_path):
    fill(settings := Settings(database=str(tmp_path / "demo.db"), history=HistorySettings()))
    client = signed_in(settings)
    assert all(part in client.get("/").text for part in ("Latest mistakes", "may be in the wrong folder"))
    assert "called it spam" in client.get(f"/history/{listed(client.get('/history?show=missed'))[0]}").text
    assert "alice@example.org" in client.get("/users").text
    first, second, *_ = re.findall(r'name="spam" value="(\w+)', client.get("/review").text)
    submit(client, "/review/settle", spam=first)
    page = submit(client, "/review/settle", ham=second, back="/review").text
    assert first not in page
    assert second not in page


@given(st.text("aAb .(日本"), st.lists(st.text("ab(日", min_size=1), max_size=3))
def test_marking_changes_no_text(text, words):
    assert "".join(piece for piece, _ in marked(text, dict.fromkeys(words, 1.0))) == text


def test_only_whole_words_are_marked_where_words_have_spaces():
    pieces = marked("Win winter 中奖了", {"win": 1.0, "中奖": 2.0})
    assert [piece for piece in pieces if piece[1]] == [("Win", 1.0), ("中奖", 2.0)]


@given(st.lists(st.tuples(st.integers(0, 10**7), st.integers(0, 10**7)), min_size=1, max_size=90))
def test_bars_stay_inside_the_chart(counts):
    bars = stacked_bars(("a", "b"), {date.fromordinal(n): pair for n, pair in enumerate(counts, 1)})
    assert all(0 <= bar.x <= 100 - bars.width and bar.parts[-1].y >= 0 for bar in bars.days)


def test_a_mistake_stays_listed_as_others_are_corrected_until_it_is_undone(client, keep, settings):
    keep(entry(message("First")), entry(message("Second")))
    for number, missed in ((1, [1]), (2, [2, 1])):
        submit(client, "/history/correct", action="spam", id=number)
        assert listed(client.get("/history?show=missed")) == missed
    undo(Database(settings.database), settings, None)
    assert listed(client.get("/history?show=missed")) == [1]
