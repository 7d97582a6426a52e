"""An imitation of a mail provider's IMAP server, with Gmail's layout and whichever habits a test asks for.

It has one mailbox, and knows only the commands that nbmilter sends. As at Gmail, a folder is a view of the
messages that have a label, and All Mail shows everything but spam and trash.
"""

import re
import shlex
import socket
import ssl
import subprocess
import time
from base64 import b64decode
from contextlib import suppress
from dataclasses import dataclass, field
from imaplib import Time2Internaldate
from threading import RLock, Thread

from milter.config import Sources
from milter.imap.connection import mailboxes
from tests.harness.person import Person

INBOX, ALL, SPAM = "INBOX", "[Gmail]/All Mail", "[Gmail]/Spam"
SENT, DRAFTS, TRASH = "[Gmail]/Sent Mail", "[Gmail]/Drafts", "[Gmail]/Trash"
USES = {INBOX: "", ALL: "\\All", SPAM: "\\Junk", SENT: "\\Sent", DRAFTS: "\\Drafts", TRASH: "\\Trash"}
SEARCH_WORDS = {"inbox": INBOX, "sent": SENT, "drafts": DRAFTS, "chats": None}
CAPABILITIES = "IMAP4rev1 AUTH=PLAIN IDLE ID MOVE X-GM-EXT-1"


def make_certificate(folder, name, subject="/CN=localhost", signer=None):
    """`name`.pem and `name`.key, as openssl makes them by default. Returns the first."""
    command = f"openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj {subject}"
    command += f" -addext subjectAltName=IP:127.0.0.1 -keyout {name}.key -out {name}.pem"
    if signer:
        command += f" -CA {signer}.pem -CAkey {signer}.key -addext basicConstraints=CA:FALSE"
    subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)
    return folder / f"{name}.pem"


@dataclass(eq=False)
class Mail:
    raw: bytes
    label: str | None  # None: archived
    flags: set[str]
    received: float = field(default_factory=time.time)


class Provider:
    """Use it in a `with` statement. Its attributes set its habits, and `commands` is all that it was sent."""

    def __init__(self, folder, certificate=None):
        self.capabilities = CAPABILITIES
        self.uids_in_a_line = 1000  # of the answer to SEARCH
        self.wants_id = False  # before SELECT
        self.repeats_count = False  # at each IDLE and NOOP
        self.unknown_users = []  # of a master login
        self.override = lambda command: None  # a reply such as "NO never", in place of the usual one
        self.commands, self.status_of_selected = [], []
        self.folders = {name: {} for name in USES}  # by UID
        self.next_uids = dict.fromkeys(USES, 1)
        self.lock = RLock()
        self.ca_file = certificate or make_certificate(folder, "provider")
        self._tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self._tls.load_cert_chain(self.ca_file, self.ca_file.with_suffix(".key"))
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]

    def __enter__(self):
        Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def account(self, user="ann@example.org"):
        return (
            f'[[imap]]\nhost = "127.0.0.1"\nport = {self.port}\nuser = "{user}"\n'
            f'password_command = "echo secret"\nca_file = "{self.ca_file}"\n'
        )

    def put(self, label, raw, *flags):
        mail = Mail(raw, label, set(flags))
        self.relabel(mail, label)
        return mail

    def relabel(self, mail, label):
        with self.lock:
            mail.label = label
            for name, held in self.folders.items():
                belongs = name == label or (name == ALL and label not in (SPAM, TRASH))
                uids = [uid for uid, each in held.items() if each is mail]
                if uids and not belongs:
                    del held[uids[0]]
                elif belongs and not uids:
                    held[self.next_uids[name]] = mail
                    self.next_uids[name] += 1

    def count(self, verb):
        return sum(command.startswith(verb) for command in self.commands)

    def _accept(self):
        with suppress(OSError):
            while True:
                Thread(target=self._serve, args=[self._listener.accept()[0]], daemon=True).start()

    def _serve(self, plain):
        plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with suppress(OSError), plain, self._tls.wrap_socket(plain, server_side=True) as connection:
            _Session(self, connection).run()


class _Session:
    def __init__(self, provider, connection):
        self.provider, self.connection, self.unread = provider, connection, b""
        self.selected, self.known, self.has_id = None, [], False

    def run(self):
        self.say("* OK ready")
        while True:
            tag, command = self.read_line().split(" ", 1)
            self.provider.commands.append(command)
            verb, *words = shlex.split(command.removeprefix("UID "))
            reply = self.provider.override(command) or getattr(self, verb.lower())(*words) or "OK done"
            self.say(reply if reply.startswith("* ") else f"{tag} {reply}")

    def read_line(self):
        while b"\r\n" not in self.unread:
            if not (more := self.connection.recv(65536)):
                raise ConnectionError
            self.unread += more
        line, self.unread = self.unread.split(b"\r\n", 1)
        return line.decode()

    def say(self, *lines):
        self.connection.sendall("".join(f"{line}\r\n" for line in lines).encode("latin-1"))

    def held(self, name=None):
        with self.provider.lock:
            return dict(self.provider.folders[name or self.selected])

    def news(self, asked):
        before, self.known = self.known, list(self.held())
        gone = [f"* {n} EXPUNGE" for n, uid in enumerate(before, 1) if uid not in self.known]
        has_more = set(self.known) - set(before) or (asked and self.provider.repeats_count)
        return gone[::-1] + ([f"* {len(self.known)} EXISTS"] if has_more else [])

    def capability(self):
        self.say(f"* CAPABILITY {self.provider.capabilities}")

    def authenticate(self, _mechanism):
        self.say("+ ")
        user = b64decode(self.read_line()).decode().split("\0")[0]
        return "NO [AUTHORIZATIONFAILED] no" if user in self.provider.unknown_users else self.capability()

    def login(self, _user, _password):
        self.capability()

    def logout(self):
        self.say("* BYE")

    def id(self, *_):
        self.has_id = True
        self.say("* ID NIL")

    def list(self, *_):
        self.say('* LIST (\\Noselect) "/" "[Gmail]"')
        self.say(*(f'* LIST ({use}) "/" "{name}"' for name, use in USES.items()))

    def select(self, name):
        if self.provider.wants_id and not self.has_id:
            return "NO Unsafe Login"
        self.selected, self.known = name, list(self.held(name))
        self.say("* FLAGS (\\Seen \\Answered)", f"* {len(self.known)} EXISTS", "* OK [UIDVALIDITY 1] valid")
        self.say(f"* OK [UIDNEXT {self.provider.next_uids[name]}] next")
        return None

    examine = select

    def status(self, name, *_):
        if name == self.selected:
            self.provider.status_of_selected.append(name)
        held = self.held(name).values()
        unseen = sum("\\Seen" not in mail.flags for mail in held)
        counters = (
            f"UIDVALIDITY 1 UIDNEXT {self.provider.next_uids[name]} MESSAGES {len(held)} UNSEEN {unseen}"
        )
        self.say(f'* STATUS "{name}" ({counters})')

    def search(self, *criteria):
        wanted = {f"\\{word.title()}" for word in criteria if word in ("SEEN", "ANSWERED")}
        without = []
        if "X-GM-RAW" in criteria:
            if "X-GM-EXT-1" not in self.provider.capabilities:
                return "BAD unknown search key"
            without = [SEARCH_WORDS[word.removeprefix("-in:")] for word in criteria[-1].split()]
        found = [
            str(uid)
            for uid, mail in self.held().items()
            if wanted <= mail.flags and not (mail.label and mail.label in without)
        ]
        step = self.provider.uids_in_a_line
        self.say(*(" ".join(["* SEARCH", *found[n : n + step]]) for n in range(0, len(found) or 1, step)))
        return None

    def fetch(self, uids, *items):
        wanted = set(map(int, uids.split(",")))
        for number, (uid, mail) in enumerate(self.held().items(), 1):
            if uid not in wanted:
                continue
            if span := re.search(r"<(\d+)\.(\d+)>", items[-1]):
                name, content = f"BODY[]<{span[1]}>", mail.raw[int(span[1]) :][: int(span[2])]
            else:
                name = "BODY[HEADER.FIELDS (MESSAGE-ID)]"
                content = b"".join(re.findall(rb"(?im)^message-id:.*\n", mail.raw)) + b"\r\n"
            facts = f"UID {uid} RFC822.SIZE {len(mail.raw)} INTERNALDATE {Time2Internaldate(mail.received)}"
            self.say(f"* {number} FETCH ({facts} {name} {{{len(content)}}}", content.decode("latin-1") + ")")

    def move(self, uids, name):
        for uid in uids.split(","):
            self.provider.relabel(self.held()[int(uid)], name)

    def noop(self):
        self.say(*self.news(asked=True))

    def idle(self):
        self.say("+ idling", *self.news(asked=True))
        self.connection.settimeout(0.02)
        while True:
            try:
                assert self.read_line() == "DONE"
                break
            except TimeoutError:
                self.say(*self.news(asked=False))
        self.connection.settimeout(None)


class Customer(Person):
    """A person whose mailbox is at the provider, where a test changes it directly."""

    def __init__(self, provider, folder):
        self.database, self.config = folder / "nbmilter.db", folder / "config.toml"
        self.config.write_text(provider.account())

    @property
    def mailbox(self):
        return mailboxes(Sources(self.config).load())[0]
