import pytest

from milter.config import Sources

VIRTUAL = """\
# Who gets what
Sales@Example.org    ann@example.org
sales@example.org    somebody@example.org
info@example.org\tsales@example.org
team@example.org     info@example.org,
  # Bob joined in May
    bob@example.org
bob@example.org      bob@example.org, bob@elsewhere.example
ann+work@example.org carol@example.org
ping@example.org     pong@example.org
pong@example.org     ping@example.org
@old.example         @example.org
@all.example         ann@example.org
own@all.example      own@all.example
abuse@example.org    root@host.example
"""
ALIASES = """\
postmaster:    root
root: dave
"help desk" : dave
tickets: "|/usr/bin/tickets --queue a, b", dave
staff: :include:/etc/staff
erin: \\erin, erin@elsewhere.example
"""


@pytest.fixture
def load(tmp_path):
    (tmp_path / "virtual").write_text(VIRTUAL)
    (tmp_path / "aliases").write_text(ALIASES)
    (tmp_path / "config.toml").write_text(
        'alias_files = ["virtual", "aliases"]\nlocal_domains = ["Host.example"]\n'
        'aliases."boss@example.org" = "Info@example.org"\n'
    )
    return Sources(tmp_path / "config.toml").load


@pytest.mark.parametrize(
    ("address", "user"),
    [
        ("<SALES+x@example.org>", "ann@example.org"),
        ("boss@example.org", "ann@example.org"),
        ("ann+work@example.org", "carol@example.org"),
        ("ann+news@example.org", "ann@example.org"),
        ("bob+x@example.org", "bob@example.org"),
        ("ping@example.org", "ping@example.org"),
        ("info@old.example", "ann@example.org"),
        ("anyone@all.example", "ann@example.org"),
        ("own@all.example", "own@all.example"),
        ("abuse@example.org", "dave"),
        ("postmaster", "dave"),
        ("help desk", "dave"),
        ("frank+x@host.example", "frank"),
        ("postmaster@customer.example", "postmaster@customer.example"),
        ("tickets@host.example", "tickets"),
        ("staff", "staff"),
        ("erin@host.example", "erin"),
        ("", ""),
    ],
)
def test_aliases_are_followed_as_postfix_follows_them(load, address, user):
    settings = load()
    assert (settings.user(address), settings.users(address), settings.user(user)) == (user, (user,), user)


def test_an_alias_for_several_users_is_mail_to_them_all(load):
    assert set(load().users("team+x@example.org")) == {"ann@example.org", "bob@example.org"}
    assert load().user("Team+x@example.org") == "team@example.org"


def test_a_file_reads_the_same_however_it_was_saved_and_a_change_is_noticed(load, tmp_path):
    before = load()
    saved = "\ufeff" + VIRTUAL.upper().replace("\n", " \r\n\r\n")
    (tmp_path / "virtual").write_bytes(saved.encode() + b"# caf\xe9")
    assert load() == before
    (tmp_path / "virtual").write_text("sales@example.org bob@example.org")
    assert load() != before
    assert load().user("sales@example.org") == "bob@example.org"


@pytest.mark.parametrize("kind", ["missing", "folder", "UTF-16"])
def test_an_unreadable_file_is_logged_once_and_stops_nothing(load, tmp_path, caplog, kind):
    (file := tmp_path / "virtual").unlink()
    if kind == "folder":
        file.mkdir()
    elif kind == "UTF-16":
        file.write_text(VIRTUAL, "utf-16")
    assert (load().user("sales@example.org"), load().user("root")) == ("sales@example.org", "dave")
    assert caplog.text.count(str(file)) == 1


def test_doctor_names_an_alias_file_that_cannot_be_read(nbmilter, tmp_path):
    (config := tmp_path / "config.toml").write_text(f'alias_files = ["{tmp_path}/gone"]')
    assert f"cannot read the alias file {tmp_path}/gone" in nbmilter("--config", config, "doctor").stdout
