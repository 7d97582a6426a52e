"""`init --apply`, `init --undo` and `doctor`, on hosts that are stock or nearly so."""

import shutil
import tomllib

from milter.message.features import GTUBE
from tests.harness.programs import wait_until
from tests.hosts.host import SEND
from tests.mail import demo_mbox

SPAM = GTUBE.decode()


def test_three_commands_put_spam_in_junk_and_undo_leaves_no_trace(stock_host):
    host = stock_host
    host.run("useradd homeless; mkdir /home/alice/mail")
    shutil.copy(demo_mbox("train-spam"), host / "home/alice/mail/Junk")
    host.run("chown -R alice: /home/alice")
    host.run("apt-get install -y /srv/nbmilter.deb /srv/debs/dovecot-*.deb")
    before = host.servers_config()
    host.run("nbmilter init --master-login --apply")
    assert "it was flagged, and is in alice's Junk" in host.run("nbmilter doctor --send-test alice")

    config = tomllib.loads((host / "etc/nbmilter/config.toml").read_text())
    assert ("mail.example.test" in config["local_domains"], config["alias_files"]) == (True, ["/etc/aliases"])

    # Everyone still gets their mail, unaltered, including those whom Dovecot cannot serve.
    long_line = "long" * 500
    host.send("alice+detail", long_line, subject="Grüße")
    assert long_line in host.mail("alice", "INBOX")
    for user in ("root", "homeless"):
        host.send(user, f"For {user}.")
        assert f"For {user}." in (host / f"var/mail/{user}").read_text()

    # The trainer, under its hardened unit, learns from a folder with the master login.
    wait_until(lambda: host.learnt_spam() > 1, 120)
    host.run("systemctl stop nbmilter-watch")
    assert "FAIL trainer     nbmilter-watch.service is not running" in host.run("nbmilter doctor", status=1)
    host.run("systemctl restart nbmilter-watch")

    # Her own password works as before, and the master's is of no use from another address.
    login = "doveadm auth test -x rip={} -M nbmilter-master alice $(cat /etc/nbmilter/credentials/*)"
    host.run("doveadm auth test alice wonderland")
    assert (host.attempt(login.format("127.0.0.1")), host.attempt(login.format("192.0.2.1"))) == (True, False)

    applied = host.servers_config()
    host.run("nbmilter init --apply")
    assert [line for line in host.servers_config() if line not in applied and "svbin" not in line] == []

    # Going back to a trial takes the rule away, and nothing that delivery needs.
    host.run("nbmilter init --force --trial --master-login --apply")
    assert "is in alice's INBOX" in host.run("nbmilter doctor --send-test alice")

    host.run("nbmilter init --undo")
    assert host.servers_config() == before
    assert not host.attempt("systemctl is-active nbmilter nbmilter-watch || systemctl is-enabled nbmilter")
    host.send("alice", SPAM, subject="Unfiltered")
    assert "Unfiltered" in host.mail("alice", "INBOX")
    assert (host / "etc/nbmilter/config.toml").exists()


def test_a_failed_check_changes_nothing(host):
    before = host.servers_config()

    def assert_refused(options, cause):
        assert cause in host.run(f"nbmilter init --apply {options}", status=1)
        assert host.servers_config() == before
        assert not (host / "etc/nbmilter/config.toml").exists()
        assert not host.attempt("systemctl is-active nbmilter || systemctl is-enabled nbmilter")
        assert not list((host / "etc/nbmilter").glob("credentials/*"))

    # This shows only once Dovecot's new files are in place.
    assert_refused("--master-login --for nobody-known", "Every change has been taken back")

    # This shows only after Postfix has been changed.
    (host / "etc/dovecot/local.conf").write_text(
        "protocol lmtp {\n  auth_username_format = nobody-known\n}\n"
    )
    before = host.servers_config()
    assert_refused("", "Dovecot refuses alice")
    host.send("alice", "Still delivered.")
    assert "Still delivered." in host.mail("alice", "INBOX")

    # A stop signal, sent as `timeout` does: to the command, and again to its process group.
    interrupt = "until grep -q 8894 /etc/postfix/master.cf; do sleep 0.02; done; kill $!; wait $!"
    (host / "etc/dovecot/local.conf").unlink()
    before = host.servers_config()
    assert "interrupted" in host.run(f"timeout 99 nbmilter init --apply & {interrupt}", status=1)
    assert host.servers_config() == before

    host.run("postfix stop")
    assert_refused("", "nothing was changed: Postfix must be running")
    host.run("dpkg --remove dovecot-lmtpd")
    before = host.servers_config()
    assert_refused("", "apt install dovecot-lmtpd")


def test_a_site_with_opendkim_goes_from_a_trial_to_filing_and_back(host):
    host.run("apt-get install -y /srv/debs/*.deb")
    (host / "etc/opendkim.conf").write_text(
        "Socket inet:8891@localhost\nMode v\nAuthservID MX.example.test\nAlwaysAddARHeader yes\n"
        "InternalHosts 192.0.2.1\nUserID opendkim\nPidFile /run/opendkim/opendkim.pid\n"
    )
    host.run("systemctl restart opendkim")
    host.run("postconf 'smtpd_milters = { inet:localhost:8891, default_action = accept }'; postfix reload")

    host.run("nbmilter init --trial --apply")
    config = host / "etc/nbmilter/config.toml"
    assert tomllib.loads(config.read_text())["authserv_id"] == ["mx.example.test"]
    assert not list((host / "etc/dovecot").rglob("*nbmilter*"))
    assert "it was flagged, and is in alice's INBOX" in host.run("nbmilter doctor --send-test alice")
    assert "Authentication-Results: MX.example.test" in host.mail("alice", "INBOX")

    config.write_text(config.read_text().replace("trial = true", ""))
    assert "FAIL filing" in host.run("nbmilter doctor", status=1)
    host.run("nbmilter init --apply")
    assert "is in alice's Junk" in host.run("nbmilter doctor --send-test alice@mail.example.test")
    assert "does not end on this host" in host.run("nbmilter doctor --send-test alice@example.org", status=1)

    # A config that is right on disk and not in force fools every check but the test message.
    host.run(
        "cd /etc/dovecot; cp -p nbmilter.sieve /tmp; echo 'keep;' > nbmilter.sieve; sievec nbmilter.sieve"
    )
    assert "left in alice's INBOX" in host.run("nbmilter doctor --send-test alice", status=1)

    # What the admin has changed meanwhile is kept.
    host.run("postconf message_size_limit=12345678; postconf -P smtp/inet/smtpd_helo_required=yes")
    host.run("nbmilter init --undo")
    kept = host.run("postconf -n; postconf -P")
    assert ("12345678" in kept, "smtpd_helo_required" in kept) == (True, True)
    assert ("8894" in kept, "dovecot-lmtp" in kept, "8891" in kept) == (False, False, True)


def test_each_proxy_is_applied_and_taken_back(host):
    host.run("postconf smtp_tls_wrappermode=yes smtp_tls_security_level=encrypt")
    before = host.servers_config()
    for setup in ("postfix-before-queue", "postfix-after-queue", "lmtp"):
        host.run(f"nbmilter init --force --apply --setup {setup}")
        assert "is in alice's Junk" in host.run("nbmilter doctor --send-test alice")
        assert "--undo` first" in host.run("nbmilter init --force --setup postfix", status=1)
        host.run("nbmilter init --undo")
        assert host.servers_config() == before


def test_undo_releases_no_held_mail(host):
    host.run("postconf smtpd_sender_restrictions=static:HOLD")
    host.run("nbmilter init --apply --setup postfix-after-queue")
    host.run(f"python3 -c '{SEND}' alice", input="Subject: Held\n\nHello.\n")
    host.run("nbmilter init --undo")
    assert '"queue_name": "hold"' in host.run("postqueue -j")


def test_a_host_without_users_is_set_up_and_doctor_notices_what_changes_later(host):
    host.run("userdel alice; nbmilter init --master-login --apply")
    host.run("useradd -m bob; useradd homeless; systemctl start nbmilter-users")
    assert (host / "run/nbmilter-users/list").read_text() == "bob\n"
    assert "mail for homeless waits" in host.run("nbmilter doctor", status=1)

    # Postfix never delivered to a name with capitals, so Dovecot need not know it.
    host.run("useradd -m --badname Carol; nbmilter init --apply")
    host.send("homeless")

    host.run("postconf -P smtp/inet/smtpd_milters=inet:localhost:8891,inet:127.0.0.1:8894; postfix reload")
    assert "that its milters run" in host.run("nbmilter doctor", status=1)


def test_a_person_at_a_terminal_is_asked_before_anything_is_applied(host):
    # With postscreen, and with Dovecot's config in one file.
    host.run("postconf -F smtp/inet/command=postscreen smtp/inet/process_limit=1")
    host.run("postconf -M 'smtpd/pass=smtpd pass - - y - - smtpd'; postfix reload")
    host.run("doveconf -nP > /tmp/conf; cat /tmp/conf > /etc/dovecot/dovecot.conf")
    before = host.servers_config()
    at_a_terminal = "script --quiet --return --command 'nbmilter init --force' /dev/null"

    assert "smtpd/pass/smtpd_milters=" in host.run(at_a_terminal, input="\n\n\n\n")
    assert host.servers_config() == before
    host.run(at_a_terminal, input="\n\n\ny\n")
    report = host.run("nbmilter doctor --send-test alice")
    assert ("can read 1 of 1 mailboxes" in report, "is in alice's Junk" in report) == (True, True)

    host.run("echo '# mine' >> /etc/dovecot/dovecot.conf; nbmilter init --undo")
    config = (host / "etc/dovecot/dovecot.conf").read_text()
    assert ("# mine" in config, "nbmilter" in config) == (True, False)


def test_virtual_users_get_a_master_login_and_the_lines_that_are_left_work(host):
    if "2.4" in host.run("dovecot --version")[:3]:
        users = "{0} passwd-file {{\n  passwd_file_path = /etc/dovecot/users\n}}\n"
        storage = "mail_driver = maildir\nmail_home = /srv/mail/%{user}\nmail_path = ~\nmail_inbox_path = ~\n"
    else:
        users = "{0} {{\n  driver = passwd-file\n  args = /etc/dovecot/users\n}}\n"
        storage = "mail_location = maildir:~\n"
    (host / "etc/dovecot/conf.d/auth-system.conf.ext").write_text(
        users.format("passdb") + users.format("userdb")
    )
    (host / "etc/dovecot/local.conf").write_text(storage)
    (host / "etc/dovecot/users").write_text(
        "ann@shop.test:{PLAIN}secret:1000:1000::/srv/mail/ann@shop.test::\n"
    )
    host.run("install -d -o alice /srv/mail; doveadm reload")
    host.run("postconf virtual_mailbox_domains=shop.test 'virtual_mailbox_maps=inline:{ann@shop.test=ann/}'")

    printed = host.run("nbmilter init --master-login --apply")
    assert "This is left to you" in printed
    assert "FAIL filing" in host.run("nbmilter doctor", status=1)
    for_dovecot = printed.partition("local.conf:\n")[2].partition("doveadm reload")[0]
    (host / "etc/dovecot/local.conf").write_text(storage + for_dovecot)
    host.run("doveadm reload")
    host.run("\n".join(line for line in printed.splitlines() if line.startswith(("postconf ", "postfix "))))
    host.run("nbmilter init --apply")
    assert "is in ann@shop.test's Junk" in host.run("nbmilter doctor --send-test ann@shop.test")

    # The admin's way to Dovecot outlasts nbmilter.
    host.run("nbmilter init --undo; echo Delivered. | sendmail ann@shop.test")
    wait_until(lambda: "Delivered." in host.mail("ann@shop.test", "INBOX"))


def test_where_dovecot_lda_delivers_it_runs_the_rule(host):
    host.run("echo 'mail_privileged_group =' > /etc/dovecot/local.conf; chmod 1777 /var/mail")
    host.run("postconf mailbox_command=/usr/lib/dovecot/dovecot-lda; nbmilter init --apply")
    assert "is in alice's Junk" in host.run("nbmilter doctor --send-test alice")
    assert "lmtp" not in host.run("postconf -n")
