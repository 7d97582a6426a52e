"""Each use of a private name of IMAPClient or imaplib."""

import logging
import re
from pathlib import Path

import pytest
from imapclient import IMAPClient

from milter.imap import internals
from milter.imap.connection import connect
from tests.harness.person import SEEN, letter
from tests.harness.provider import INBOX


@pytest.fixture
def client(customer):
    with connect(customer.mailbox) as connected:
        connected.select_folder(INBOX, readonly=True)
        internals.forget_news(connected)
        yield connected


def test_no_other_module_uses_a_private_name_of_the_client():
    package = Path(internals.__file__).parents[1]
    users = [file.name for file in package.glob("imap/*.py") if re.search(r"client\._", file.read_text())]
    assert users == ["internals.py"]


def test_commands_are_not_logged(client, caplog):
    caplog.set_level(logging.DEBUG)
    client.noop()
    assert "NOOP" not in caplog.text


def test_a_search_gathers_every_line_of_the_answer(provider, client):
    provider.uids_in_a_line = 2
    assert internals.search(client, [b"ALL"]) == []
    for _ in range(5):
        provider.put(INBOX, letter())
    assert internals.search(client, [b"ALL"]) == [1, 2, 3, 4, 5]


def test_what_came_before_a_fetch_failed_is_known(provider, client):
    provider.override = lambda command: (
        "FETCH" in command and "* 1 FETCH (BODY[] {1}\r\nx UID 7)\r\n* BYE FETCH failed"
    )
    with pytest.raises(IMAPClient.AbortError):
        client.fetch([7, 8], ["BODY.PEEK[]"])
    assert internals.fetched_before_failure(client) == {7}


def test_news_that_comes_in_one_packet_with_the_go_ahead_ends_an_idle(provider, client):
    provider.put(INBOX, letter())
    assert not internals.has_news(client)
    assert internals.idle(client, is_over=iter([False] * 20).__next__)
    assert internals.has_news(client)


def test_a_refusal_to_idle_leaves_the_connection_usable(provider, client):
    provider.override = lambda command: command == "IDLE" and "NO not today"
    assert not internals.idle(client, is_over=lambda: False)
    assert internals.search(client, [b"ALL"]) == []


@pytest.mark.parametrize("selected", ["INBOX", "Junk"])
def test_dovecot_tells_of_a_flag_in_any_folder(person, selected):
    raw = person.put("INBOX", letter())
    with person.dovecot.login(person.address) as client:
        internals.ask_for_news_of_all_folders(client)
        client.select_folder(selected, readonly=True)
        internals.forget_news(client)
        person.flag("INBOX", raw, SEEN)
        assert internals.idle(client, is_over=iter([False] * 60).__next__)
        assert internals.has_news(client)
        assert internals.has_news_of_flags(client) == (selected == "INBOX")
