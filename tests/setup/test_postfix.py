"""Reading a Postfix config and planning for it, with the real `postconf` on files of the test's own."""

import os

import msgspec
import pytest

from milter.config import Address, MilterSettings, ProxySettings, Settings
from milter.setup.checks.mail_path import check_postfix
from milter.setup.checks.senders import check_verifiers
from milter.setup.delivery_steps import delivery_steps
from milter.setup.dovecot import Dovecot
from milter.setup.postfix import names, read_postfix
from milter.setup.postfix_steps import filter_step
from milter.setup.verifiers import from_verifiers
from tests.harness.programs import need

OURS, DKIM = "inet:127.0.0.1:8894", "inet:localhost:8891"
SMTPD = "smtp inet n - y - - smtpd"
SETTINGS = Settings(
    milter=MilterSettings(Address("127.0.0.1:8894")),
    smtp=ProxySettings(Address("127.0.0.1:10025"), relay=Address("127.0.0.1:10026")),
)
STOCK_DOVECOT = Dovecot(settings={("userdb", "driver"): "passwd", ("mail_location",): "mbox:~/mail"})


@pytest.fixture
def postfix(tmp_path, monkeypatch):
    need("postconf", package="postfix")
    monkeypatch.setenv("MAIL_CONFIG", str(tmp_path))

    def read(main_cf="", master_cf=SMTPD):
        own = f"myhostname = mx.example.test\nqueue_directory = {tmp_path}\ndata_directory = {tmp_path}\n"
        for name, text in {"main.cf": own + main_cf, "master.cf": master_cf}.items():
            (tmp_path / name).write_text(text + "\n")
            os.utime(tmp_path / name, (0, 0))  # Postfix waits for a fresh file to settle
        return read_postfix()

    return read


def values(step):
    return [change.command[-1] for change in step.changes]


@pytest.mark.parametrize(
    ("main_cf", "options", "wanted"),
    [
        ("", "", OURS),
        (f"smtpd_milters = {DKIM},\n  unix:dmarc.sock", "", f"{DKIM},unix:dmarc.sock,{OURS}"),
        (f"dkim = {DKIM}\nsmtpd_milters = $dkim", "", f"$dkim,{OURS}"),
        (
            f"smtpd_milters = {{ {DKIM}, default_action = accept }}",
            "",
            f"{{{DKIM},default_action=accept}},{OURS}",
        ),
        (f"smtpd_milters = {DKIM}", " -o smtpd_milters=unix:other", f"unix:other,{OURS}"),
        (f"smtpd_milters = {DKIM}", " -o smtpd_milters=", OURS),
        (f"smtpd_milters = {DKIM}", f" -o smtpd_milters={OURS}", f"{DKIM},{OURS}"),
        (f"smtpd_milters = {DKIM} inet:localhost:8894", "", None),
        ("", f" -o smtpd_milters={OURS}", None),
    ],
)
def test_the_other_milters_stay_on_and_go_first(postfix, main_cf, options, wanted):
    step = filter_step(postfix(main_cf, SMTPD + options), "postfix", SETTINGS)
    assert values(step) == ([f"smtp/inet/smtpd_milters={wanted}"] if wanted else [])


def test_each_way_in_on_port_25_is_filtered_and_no_other(postfix):
    services = ["192.0.2.1:25 inet n - y - - smtpd", "[::1]:smtp inet n - y - 1 postscreen"]
    services += ["smtpd pass - - y - - smtpd", "submission inet n - y - - smtpd", "2525 inet n - y - - smtpd"]
    step = filter_step(postfix("", "\n".join(services)), "postfix", SETTINGS)
    assert values(step) == [
        f"{service}/smtpd_milters={OURS}" for service in ("192.0.2.1:25/inet", "smtpd/pass")
    ]


@pytest.mark.parametrize(
    ("setup", "main_cf", "master_cf", "obstacle"),
    [
        ("postfix", "smtpd_proxy_filter = 127.0.0.1:10024", SMTPD, "a milter sees no mail"),
        ("postfix", "", "submission inet n - y - - smtpd", "no smtpd on port 25"),
        ("postfix-before-queue", f"smtpd_milters = {DKIM}", SMTPD, "hide mail from your milters"),
        ("postfix-after-queue", "content_filter = amavis:[127.0.0.1]:10024", SMTPD, "has a filter already"),
        ("postfix-after-queue", "", f"{SMTPD}\n127.0.0.1:10026 inet n - y - - smtpd", "another service"),
    ],
)
def test_what_would_break_another_filter_is_not_applied(postfix, setup, main_cf, master_cf, obstacle):
    step = filter_step(postfix(main_cf, master_cf), setup, SETTINGS)
    assert (obstacle in step.obstacle, step.changes) == (True, ())


@pytest.mark.parametrize(
    ("main_cf", "reason"),
    [
        ("mailbox_command = procmail", "takes the place of `mailbox_command = procmail`"),
        ("virtual_mailbox_domains = example.test", "virtual_mailbox_maps"),
        ("home_mailbox = Maildir/", "different formats"),
        ("recipient_delimiter = -", "recipient_delimiter"),
    ],
)
def test_a_risky_change_of_delivery_is_left_to_the_admin(postfix, main_cf, reason):
    (step,) = delivery_steps(postfix(main_cf), STOCK_DOVECOT, None)
    assert (reason in step.title, "dovecot-lmtp" in step.by_hand, step.changes) == (True, True, ())


@pytest.mark.parametrize(
    "main_cf",
    [
        "mailbox_transport = lmtp:unix:private/dovecot-lmtp",
        "mailbox_command = /usr/lib/dovecot/dovecot-lda",
        "virtual_mailbox_domains = example.test\nvirtual_transport = agent",
    ],
)
def test_delivery_by_dovecot_is_left_alone(postfix, main_cf):
    master_cf = f"{SMTPD}\nagent unix - n n - - pipe user=vmail argv=/usr/lib/dovecot/deliver"
    assert list(delivery_steps(postfix(main_cf, master_cf), STOCK_DOVECOT, None)) == []


def test_doctor_finds_a_milter_that_nbmilters_line_has_switched_off(postfix):
    postfix(f"smtpd_milters = {DKIM}", f"{SMTPD} -o smtpd_milters={OURS}")
    finding = next(check_postfix(msgspec.structs.replace(SETTINGS, smtp=None)))
    assert (finding.grade, f"{DKIM} is switched off" in finding.text) == ("FAIL", True)


def test_doctor_finds_that_milters_are_switched_off(postfix):
    postfix("receive_override_options = no_milters", f"{SMTPD} -o smtpd_milters={OURS}")
    finding = next(check_postfix(msgspec.structs.replace(SETTINGS, smtp=None)))
    assert (finding.grade, "no_milters" in finding.text) == ("FAIL", True)


@pytest.mark.parametrize(
    ("value", "is_ours"),
    [
        ("inet:LOCALHOST:8894", True),
        ("unix:x,{inet:[::1]:8894,default_action=accept}", True),
        ("filter:[127.0.0.1]:8894", True),
        ("inet:127.0.0.1:88941", False),
        ("inet:192.0.2.1:8894", False),
        ("inet:[2001:db8::1]:8894", False),
        ("inet:notlocalhost:8894", False),
    ],
)
def test_an_address_is_known_in_each_spelling(value, is_ours):
    assert names(value, Address("127.0.0.1:8894")) == is_ours


@pytest.mark.parametrize(
    ("config", "milters", "ids"),
    [
        ("Socket inet:8891@localhost", DKIM, ["mx.example.test"]),
        ("socket\tinet:8891\r\nauthservid  Own.example # ours\r\n", DKIM, ["own.example"]),
        (
            "Socket local:/var/spool/postfix/dkim/d.sock\n#AuthservID no",
            "unix:dkim/d.sock",
            ["mx.example.test"],
        ),
        ("Socket inet:8891@localhost\nMode s", DKIM, []),
        ("Socket inet:8891@localhost", "", []),
        ("", DKIM, []),
    ],
)
def test_a_verifiers_id_is_believed_only_if_it_verifies_incoming_mail(
    postfix, tmp_path, config, milters, ids
):
    (file := tmp_path / "opendkim.conf").write_text(config)
    assert from_verifiers(postfix(f"smtpd_milters = {milters}"), [file, tmp_path / "missing"]) == ids


@pytest.mark.parametrize(
    ("line", "milters", "believed", "noted"),
    [
        ("", DKIM, "MX.example.test", True),
        ("#AlwaysAddARHeader yes", DKIM, "mx.example.test", True),
        ("AlwaysAddARHeader no", DKIM, "mx.example.test", True),
        ("alwaysaddarheader\tTrue\r", DKIM, "mx.example.test", False),
        ("", "", "mx.example.test", False),
        ("", DKIM, "gateway.example", False),
    ],
)
def test_doctor_notes_a_believed_verifier_that_lets_forged_results_by(
    postfix, tmp_path, line, milters, believed, noted
):
    (file := tmp_path / "opendkim.conf").write_text(f"Socket inet:8891@localhost\n{line}\n")
    needed = {file: "AlwaysAddARHeader", tmp_path / "missing": "SPFIgnoreResults"}
    findings = check_verifiers(
        Settings(authserv_id=(believed,)), postfix(f"smtpd_milters = {milters}"), needed
    )
    assert [f"`AlwaysAddARHeader yes` in {file}" in each.text for each in findings] == [True] * noted
