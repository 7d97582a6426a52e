"""The users of a master login."""

import pytest

from milter.config import ImapAccount
from milter.imap.connection import ImapError, mailboxes_of


def users(**keys):
    account = ImapAccount("host", "trainer", password_command="true", **keys)
    return [mailbox.address for mailbox in mailboxes_of(account)]


def test_users_come_from_the_config_a_file_and_a_command_and_each_counts_once(tmp_path):
    file = tmp_path / "users"
    file.write_bytes("\ufeff# staff\r\nbob:{PLAIN}secret:1000\r\n\r\n  zoë  # new\r\nann\r\nc#d".encode())
    found = users(users=("Ann",), users_file=file, users_command="echo bob; echo eve")
    assert found == ["ann", "bob", "zoë", "c#d", "eve"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "No such file"),
        (b"# nobody\n", "lists no users"),
        ("ann\n".encode("utf-16"), "not UTF-8"),
        ("ann\n".encode("utf-16-le"), "not a list of users"),
    ],
)
def test_a_bad_file_of_users_is_named_with_the_cause(tmp_path, content, cause):
    if content:
        (tmp_path / "staff").write_bytes(content)
    with pytest.raises(ImapError, match=f"staff.*{cause}"):
        users(users_file=tmp_path / "staff")


def test_the_output_of_a_command_that_fails_is_not_taken_for_the_whole_list():
    with pytest.raises(ImapError, match="exit status 75"):
        users(users_command="echo ann; exit 75")
