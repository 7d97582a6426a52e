import re
from pathlib import Path

import msgspec
import pytest

from milter import config
from milter.config import Settings, Sources
from milter.errors import NbmilterError

EXAMPLE = (Path(__file__).parent.parent / "config.example.toml").read_text()


@pytest.fixture
def load(tmp_path):
    def load(text):
        (file := tmp_path / "config.toml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return Sources(file).load()

    return load


def test_the_example_has_every_key_and_its_defaults_are_right(load):
    tables = [
        kind for kind in vars(config).values() if isinstance(kind, type) and issubclass(kind, config.Table)
    ]
    for key in {key for table in tables for key in table.__struct_fields__}:
        assert re.search(rf"^#*({key} =|\[+{key}\])", EXAMPLE, re.MULTILINE), key
    everything = load(re.sub(r"(?m)^#(?=[^ #\n])", "", EXAMPLE))
    assert (len(everything.listeners), len(everything.imap)) == (5, 1)
    assert (everything.limits, everything.ledger) == (Settings().limits, Settings().ledger)
    assert msgspec.structs.replace(everything.model, alpha=None) == Settings().model
    assert list(load(EXAMPLE).listeners) == ["milter"]


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("databse = 'x'", "Unknown key `databse`"),
        ("[model]\nvariant = 'naive'", "'naive' - at `model.variant`"),
        ("[model]\nalpha = nan", "model.alpha"),
        ("[limits]\nconnections = '5'", "limits.connections"),
        ("[smtp]\nlisten = '127.0.0.1:1'", "Missing key `relay`"),
        ("[milter]\nlisten = '8894'", 'HOST:PORT.* got "8894" - at `milter.listen`'),
        ("[milter]\nlisten = '0.0.0.0:8894'", "not loopback, so `allow`"),
        ("[spamd]\nlisten = 'localhost:783'\nallow = ['everyone']", "`allow`: 'everyone'"),
        ("[smtp]\nlisten = 'localhost:1'\nrelay = 'localhost:1'", "loop"),
        ("[lmtp]\nlisten = 'localhost:1'\nrelay = 'localhost:2'\nreject_score = 9", "bounce"),
        ("[[imap]]\nhost = 'h'\nuser = 'u'", r"password_file.*imap\[0\]"),
        ('subject_tag = "a\\n"', "subject_tag"),
        ("[milter", "line 1|end of document"),
        pytest.param("a = " + "[" * 5000 + "]" * 5000, "nested too deeply|recursion", id="nested lists"),
        pytest.param("[" + "a." * 990 + "a]", "nested too deeply", id="nested tables"),
        pytest.param("trial = " + "9" * 5000, "digits", id="long number"),
        ("a = 1".encode("utf-16"), "save it as UTF-8"),
    ],
)
def test_a_bad_config_names_the_file_and_the_cause(load, text, named):
    with pytest.raises(NbmilterError, match=f"config.toml: .*({named})"):
        load(text)


def test_a_config_reads_the_same_however_it_was_saved(load):
    clean = load('[model]\nvariant = "bernoulli"\n[milter]\nlisten = "unix:é s"\n')
    assert (
        load('\ufeff\r\n[Model]\r\n  VARIANT = "Bernoulli" \r\n\r\n[MILTER]\r\nListen = "UNIX:é s"') == clean
    )


def test_relative_paths_start_from_the_config(load, tmp_path):
    settings = load("database = 'a.db'\n[[imap]]\nhost = 'h'\nuser = 'u'\npassword_file = 'secret'")
    assert (settings.database, settings.imap[0].password_file) == (
        str(tmp_path / "a.db"),
        tmp_path / "secret",
    )


def test_the_users_config_comes_before_the_systems(tmp_path, monkeypatch):
    monkeypatch.setattr(config, "SYSTEM_CONFIG", tmp_path / "system.toml")
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    config.SYSTEM_CONFIG.touch()
    assert Sources().load().database == str(config.SYSTEM_DATABASE)
    config.user_config().parent.mkdir()
    config.user_config().write_text("database = 'mine.db'")
    assert Sources().load().database == str(tmp_path / "nbmilter" / "mine.db")


@pytest.mark.parametrize("address", ["Ann@Example.org", "<ann+news@example.org>", "SALES+x@example.org"])
def test_spellings_of_an_address_are_one_user(load, address):
    assert load('aliases."Sales@example.org" = "Ann@example.org"').user(address) == "ann@example.org"
