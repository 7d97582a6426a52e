from pathlib import Path

import pytest

from milter.config import Address, MilterSettings, Settings
from milter.setup.dovecot import Dovecot, parse
from milter.setup.dovecot_steps import dovecot_step

SETTINGS = Settings(milter=MilterSettings(Address("127.0.0.1:8894")))
OLD_SITE = """\
# 2.3.19: /etc/dovecot/dovecot.conf
namespace mail {
  inbox = yes
  mailbox Junk {
    special_use = \\Junk
  }
  mailbox "Junk E-mail" {
    auto = subscribe
    special_use = \\Junk
  }
  prefix = INBOX.
}
plugin {
  sieve_before = /etc/dovecot/first.sieve
}
protocols = " imap lmtp"
"""


def test_the_rule_follows_the_sites_own_and_names_its_junk_folder(tmp_path):
    dovecot = Dovecot(file=tmp_path / "dovecot.conf", settings=parse(OLD_SITE))
    lines = dovecot_step(dovecot, None, SETTINGS, "").lines()
    assert 'fileinto :create "INBOX.Junk E-mail";' in lines
    assert f"sieve_before2 = {tmp_path}/nbmilter.sieve" in lines
    assert 'namespace mail {\n  mailbox "Junk E-mail" {' in lines


@pytest.mark.parametrize(
    ("named", "used"), [("INBOX.Spam", "INBOX.Spam"), ('a"; discard; "', "INBOX.Junk E-mail")]
)
def test_the_folder_that_the_trainer_reads_is_used_if_its_name_is_plain(named, used):
    assert str(Dovecot(settings=parse(OLD_SITE)).junk_folder(named)) == used


@pytest.mark.parametrize(
    ("config", "only_system_users"),
    [
        ("userdb {\n  driver = passwd\n}", True),
        ("userdb passwd {\n}", True),
        ("userdb {\n  driver = sql\n}\nuserdb {\n  driver = passwd\n}", False),
        ("userdb passwd {\n}\nuserdb static {\n}", False),
        ("", False),
    ],
)
def test_a_site_with_any_other_users_is_not_taken_for_one_of_system_users(config, only_system_users):
    assert Dovecot(settings=parse(config)).has_system_users() == only_system_users


def test_a_script_keeps_its_place():
    assert Dovecot(settings=parse(OLD_SITE)).sieve_slot(Path("/etc/dovecot/first.sieve")) == "sieve_before"


def test_lists_and_quotes_are_read_in_both_syntaxes():
    new_site = (
        "protocols {\n  lmtp = yes\n  pop3 = no\n}\nnamespace inbox {\n  inbox = yes\n  mailbox Spam {\n"
    )
    new_site += '    special_use = "\\\\Junk"\n  }\n}\n'
    for dovecot in (Dovecot(settings=parse(OLD_SITE)), Dovecot((2, 4), settings=parse(new_site))):
        assert (dovecot.lists("protocols", "lmtp"), dovecot.lists("protocols", "pop3")) == (True, False)
    assert str(dovecot.junk_folder()) == "Spam"
