from pathlib import Path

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
