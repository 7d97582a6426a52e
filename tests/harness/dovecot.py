"""A throw-away Dovecot 2.3 or 2.4 on loopback: IMAP with TLS and STARTTLS, a master login, LMTP and Sieve.

Any name is a user, whose password is PASSWORD, so one server can give each test its own mailbox.
With `users`, only those exist, and LMTP refuses the rest.
"""

import os
import shutil
import socket
import ssl
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

from imapclient import IMAPClient

from milter.setup import dovecot as setup
from tests.harness.programs import free_port, need, wait_until

PASSWORD = "correct horse"
MASTER, MASTER_PASSWORD = "trainer", "battery staple"
SIEVE = 'require "fileinto";\nif header :is "X-Spam-Flag" "YES" { fileinto "Junk"; }\n'

CONFIG = """\
base_dir = {folder}/run
state_dir = {folder}/state
log_path = {folder}/log
protocols = imap lmtp
listen = 127.0.0.1
mail_fsync = never
recipient_delimiter = +
auth_master_user_separator = *
auth_failure_delay = 0
service anvil {{
  # No growing delay after a wrong password.
  unix_listener anvil-auth-penalty {{
    mode = 0
  }}
}}
service imap-login {{
  inet_listener imap {{
    port = {starttls_port}
  }}
  inet_listener imaps {{
    port = {port}
  }}
}}
service lmtp {{
  inet_listener lmtp {{
    port = {lmtp_port}
  }}
}}
namespace inbox {{
  inbox = yes
  mailbox "{junk}" {{
    special_use = \\Junk
    auto = subscribe
  }}
  mailbox Archive {{
    special_use = \\Archive
    auto = subscribe
  }}
  mailbox Trash {{
    special_use = \\Trash
    auto = subscribe
  }}
}}
"""
# What the two versions spell differently. The master login and Sieve come from the documented snippets.
CONFIG_2_3 = """\
ssl_cert = <{folder}/cert.pem
ssl_key = <{folder}/key.pem
mail_location = maildir:~/Maildir
passdb {{
  driver = passwd-file
  args = username_format={login} {folder}/users
}}
userdb {{
  driver = static
  args = uid=nobody gid=nogroup home={folder}/mail/%u
}}
"""
CONFIG_2_4 = """\
dovecot_config_version = 2.4.0
dovecot_storage_version = 2.4.0
ssl_server_cert_file = {folder}/cert.pem
ssl_server_key_file = {folder}/key.pem
mail_driver = maildir
mail_path = ~/Maildir
passdb passwd-file {{
  passwd_file_path = {folder}/users
  auth_username_format = {login}
}}
userdb static {{
  fields {{
    uid = nobody
    gid = nogroup
    home = {folder}/mail/%{{user}}
  }}
}}
"""
# A master login then fails for a user who does not exist. With PAM, it would fail for everyone.
USERS_MUST_EXIST = "master = yes\n  result_success = continue"


def installed():
    """Its `snippet` gives lines for the version that is installed."""
    need("dovecot", package="dovecot-imapd dovecot-lmtpd dovecot-sieve")
    return setup.Dovecot(setup.installed_version())


class Dovecot:
    """Use it in a `with` statement. `extra` is appended to the config; `junk` names the spam folder."""

    def __init__(self, sieve=SIEVE, extra="", users=(), junk="Junk"):
        self._program = need("dovecot", package="dovecot-imapd dovecot-lmtpd dovecot-sieve", root=True)
        # Not pytest's tmp_path: Dovecot's users cannot enter it, and it is too long for a socket's name.
        self.folder = folder = Path(tempfile.mkdtemp(prefix="dovecot-", dir="/tmp"))
        folder.chmod(0o755)
        self.port, self.starttls_port, self.lmtp_port = free_port(), free_port(), free_port()
        self.ca_file, self.password_file = folder / "cert.pem", folder / "password"
        self.config = folder / "dovecot.conf"
        (folder / "mail").mkdir()
        shutil.chown(folder / "mail", "nobody", "nogroup")
        (folder / "mail/spam.sieve").write_text(sieve)
        os.utime(folder / "mail/spam.sieve", (0, 0))
        (folder / "masters").write_text(f"{MASTER}:{{PLAIN}}{MASTER_PASSWORD}\n")
        (folder / "users").write_text(
            "".join(f"{user}:{{PLAIN}}{PASSWORD}\n" for user in users or ["anyone"])
        )
        self.password_file.write_text(f"{PASSWORD}\n")
        syntax = installed()
        own_name = "%{user}" if syntax.has_new_syntax else "%u"
        template = (CONFIG_2_4 if syntax.has_new_syntax else CONFIG_2_3) + CONFIG
        self.config.write_text(
            template.format(login=own_name if users else "anyone", junk=junk, **vars(self))
            + syntax.snippet("master", {"/etc/dovecot": folder, "master = yes": USERS_MUST_EXIST})
            + syntax.snippet("sieve", {"/etc/dovecot": folder / "mail"})
            + f"{extra}\n"
        )
        certificate = (
            "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj /CN=localhost"
            " -addext subjectAltName=DNS:localhost,IP:127.0.0.1 -keyout key.pem -out cert.pem"
        )
        subprocess.run(certificate.split(), cwd=folder, check=True, capture_output=True)

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self.folder, ignore_errors=True)

    def start(self):
        self._process = subprocess.Popen([self._program, "-F", "-c", self.config], start_new_session=True)
        wait_until(self._greets)

    def stop(self):
        """End the server and its connections at once. `start` brings it back with its mail."""
        with suppress(ProcessLookupError):
            os.killpg(self._process.pid, 9)
        self._process.wait()
        (self.folder / "run/master.pid").unlink(missing_ok=True)

    def _greets(self):
        assert self._process.poll() is None, "Dovecot did not start"
        with suppress(OSError), socket.create_connection(("127.0.0.1", self.starttls_port), 5) as probe:
            return probe.recv(4) == b"* OK"

    def login(self, user):
        """An IMAPClient, as that person's mail program."""
        context = ssl.create_default_context(cafile=self.ca_file)
        client = IMAPClient("127.0.0.1", self.port, ssl_context=context, timeout=60)
        client.login(user, PASSWORD)
        return client

    def messages(self, user, folder="INBOX"):
        """The messages in a folder, oldest first, as IMAP serves them."""
        with self.login(user) as client:
            client.select_folder(folder, readonly=True)
            found = client.fetch(client.search(), ["BODY.PEEK[]"])
        return [found[uid][b"BODY[]"] for uid in sorted(found)]

    def account(self, user):
        """An `[[imap]]` table for nbmilter's config. More keys may be appended."""
        return (
            f'[[imap]]\nhost = "127.0.0.1"\nport = {self.port}\nuser = "{user}"\n'
            f'password_file = "{self.password_file}"\nca_file = "{self.ca_file}"\n'
        )

    def log(self):
        return (self.folder / "log").read_text()
