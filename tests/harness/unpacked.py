"""Throw-away Exim and Sendmail, from the packages that .ci/unpack-mail-servers has unpacked."""

import os
import shutil
import smtplib
import socket
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest

from milter.snippets import snippet
from tests.harness.programs import free_port, wait_until

ROOT = Path("/opt/nbmilter-test-servers")

EXIM_CONF = """\
exim_path = {program}
spool_directory = {folder}/spool
log_file_path = {folder}/spool/%slog
primary_hostname = mx.example.test
local_interfaces = 127.0.0.1
daemon_smtp_ports = {port} : {submission_port}
deliver_drop_privilege
keep_environment =
tls_advertise_hosts =
rfc1413_hosts =
acl_smtp_rcpt = accept
acl_smtp_data = acl_check_data
{main}
begin acl
acl_check_data:
{acl}
  accept

begin routers
all:
  driver = manualroute
  route_list = * 127.0.0.1
  self = send
  transport = mailbox

begin transports
mailbox:
  driver = smtp
  protocol = lmtp
  port = {mailbox_port}
  allow_localhost
"""
SENDMAIL_MC = """\
include(`{cf}/m4/cf.m4')dnl
OSTYPE(`linux')dnl
define(`confDOMAIN_NAME', `mx.example.test')dnl
define(`QUEUE_DIR', `{folder}/queue')dnl
define(`confPID_FILE', `{folder}/pid')dnl
define(`confSERVICE_SWITCH_FILE', `{folder}/switch')dnl
define(`confDONT_PROBE_INTERFACES', `True')dnl
define(`confTO_IDENT', `0')dnl
define(`confQUEUE_LA', `999')define(`confREFUSE_LA', `999')dnl
define(`ALIAS_FILE', `')define(`STATUS_FILE', `{folder}/status')dnl
define(`SMART_HOST', `relay:[127.0.0.1]')dnl
define(`RELAY_MAILER_ARGS', `TCP $h {mailbox_port}')dnl
FEATURE(`no_default_msa')FEATURE(`nocanonify')FEATURE(`accept_unresolvable_domains')dnl
DAEMON_OPTIONS(`Name=MSA, Addr=127.0.0.1, Port={submission_port}')dnl
{ours}MAILER(`smtp')dnl
"""


def _need(path):
    if not (ROOT / path).exists() or os.geteuid():
        advice = f"needs {Path(path).name}: run .ci/unpack-mail-servers, and then the tests, as root"
        (pytest.fail if os.environ.get("CI") else pytest.skip)(advice)
    return ROOT / path


class Server:
    def __init__(self):
        self.port, self.submission_port = free_port(), free_port()

    def send(self, raw, port=None):
        with smtplib.SMTP("127.0.0.1", port or self.port, "client.example.org", timeout=30) as client:
            client.sendmail("bob@example.org", ["alice@example.net"], raw)

    @contextmanager
    def running(self, command):
        def listens():
            assert process.poll() is None
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", self.submission_port)) == 0

        with subprocess.Popen(command) as process:
            try:
                wait_until(listens)
                yield self
            finally:
                process.kill()


def exim(folder, spamd_port, mailbox_port):
    program, server = _need("usr/sbin/exim4"), Server()
    (folder / "spool").mkdir()
    shutil.chown(folder / "spool", "Debian-exim", "Debian-exim")
    main = snippet("exim-main.conf", {"783": spamd_port})
    acl = snippet("exim-acl.conf", {"{25}": f"{{{server.port}}}"})
    values = {"program": program, "folder": folder, "mailbox_port": mailbox_port, **vars(server)}
    (folder / "exim.conf").write_text(EXIM_CONF.format(main=main, acl=acl, **values))
    return server.running([program, "-C", folder / "exim.conf", "-bdf"])


def sendmail(folder, milter_port, mailbox_port):
    program, cf, server = _need("usr/libexec/sendmail/sendmail"), ROOT / "usr/share/sendmail/cf", Server()
    (folder / "queue").mkdir(0o700)
    (folder / "switch").write_text("hosts files\n")
    ours = snippet("sendmail.mc", {"8894": milter_port, "Port=smtp": f"Addr=127.0.0.1, Port={server.port}"})
    mc = SENDMAIL_MC.format(cf=cf, folder=folder, mailbox_port=mailbox_port, ours=ours, **vars(server))
    (folder / "sendmail.cf").write_bytes(
        subprocess.check_output(["m4", f"-D_CF_DIR_={cf}/"], input=mc.encode())
    )
    # Sendmail looks up the machine's name, and sleeps a minute if that has no dot. An address needs neither.
    named = ["unshare", "--uts", "sh", "-c", 'echo 127.0.0.1 > /proc/sys/kernel/hostname && exec "$@"', "sh"]
    return server.running([*named, program, "-C", folder / "sendmail.cf", "-bD"])
