"""What IMAPClient's public methods cannot do. No other module uses a private name of it or of imaplib.

Of IMAPClient: `_imap`, `_raw_command`, `_raw_command_untagged`.
Of imaplib: `_command`, `_command_complete`, `_get_response`, `tagged_commands`, `untagged_responses`.

tests/integration/test_imap_internals.py tries each function, so a release that changes one is noticed.
"""

import re
import selectors
import ssl
from collections.abc import Callable, Sequence
from itertools import pairwise

from imapclient import IMAPClient
from imapclient.response_parser import parse_message_list

WAKE_SECONDS = 0.5  # how often a wait asks whether it is over, which sends nothing
_EVENTS = b"(MessageNew MessageExpunge FlagChange)"


def stop_logging(client: IMAPClient) -> None:
    """IMAPClient has imaplib format every line for a log that nobody reads."""
    client._imap.debug = 0


def search(client: IMAPClient, criteria: Sequence[bytes]) -> list[int]:
    """Like `client.search`, which fails if the answer comes in several lines. Nothing is quoted."""
    lines = client._raw_command_untagged(b"SEARCH", list(criteria))
    return [uid for line in lines for uid in parse_message_list([line])]


def fetched_before_failure(client: IMAPClient) -> set[int]:
    """The UIDs of the messages that had arrived whole when a FETCH broke off."""
    # For each message, imaplib keeps a pair of text and literal, and then the rest of the line.
    replies = pairwise(client._imap.untagged_responses.get("FETCH", []))
    texts = (
        start[0] + rest for start, rest in replies if isinstance(start, tuple) and isinstance(rest, bytes)
    )
    return {int(uid) for text in texts for uid in re.findall(rb"\bUID (\d+)", text)}


def ask_for_news_of_all_folders(client: IMAPClient) -> None:
    """NOTIFY (RFC 5465), which IMAPClient lacks. The server then sends a STATUS when a folder changes."""
    events = b"SET (SELECTED-DELAYED %s) (PERSONAL %s)" % (_EVENTS, _EVENTS)
    try:
        client._raw_command(b"NOTIFY", [events], uid=False)
    except IMAPClient.AbortError:
        raise
    except IMAPClient.Error:
        pass  # a refusal only makes news slower


def forget_news(client: IMAPClient) -> None:
    """Call this after selecting a folder. It keeps only the number of messages."""
    replies = client._imap.untagged_responses
    count = replies["EXISTS"][0]
    replies.clear()
    replies["EXISTS"] = [count]


def has_news(client: IMAPClient) -> bool:
    """Whether the server has told of a change, in its answer to any command. Repeating the count is none."""
    replies = client._imap.untagged_responses
    return len(set(replies["EXISTS"])) > 1 or any(kind in replies for kind in ("EXPUNGE", "FETCH", "STATUS"))


def has_news_of_flags(client: IMAPClient) -> bool:
    return "FETCH" in client._imap.untagged_responses


def idle(client: IMAPClient, is_over: Callable[[], bool]) -> bool:
    """Wait in IDLE until there is news, or `is_over`. False if the server refuses to idle.

    `client.idle` fails if news comes before the go-ahead, which RFC 2177 allows.
    """
    imap = client._imap
    tag = imap._command("IDLE")
    while imap._get_response() is not None:  # None is the go-ahead
        if imap.tagged_commands[tag]:
            del imap.tagged_commands[tag]
            return False
    with selectors.DefaultSelector() as selector:
        selector.register(client.socket(), selectors.EVENT_READ)
        while not has_news(client) and not is_over():
            if not _read_buffered_reply(client) and selector.select(WAKE_SECONDS):
                imap._get_response()
    imap.send(b"DONE\r\n")
    imap._command_complete("IDLE", tag)
    return True


def _read_buffered_reply(client: IMAPClient) -> bool:
    """A reply that came in one packet with the last is in a buffer, where a selector does not see it."""
    connection = client.socket()
    timeout = connection.gettimeout()
    connection.setblocking(False)
    try:
        client._imap._get_response()
    except ssl.SSLWantReadError:
        return False
    finally:
        connection.settimeout(timeout)
    return True
