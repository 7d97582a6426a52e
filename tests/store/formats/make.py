"""Makes the checked-in database and backup of a format, from the bundled mail, with what is expected of them.

    python -m tests.store.formats.make             with this checkout; as root, since it starts Dovecot
    python -m tests.store.formats.make CHECKOUT    with another, such as a release

The files of a format that has been released are never made again.
"""

import gzip
import json
import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

from tests.harness.dovecot import Dovecot
from tests.harness.person import SEEN
from tests.mail import as_mbox, demo_mail

FOLDER = Path(__file__).parent
ANN, BOB, CAROL, DAVE = (f"{name}@example.org" for name in ("ann", "bob", "carol", "dave"))
SPAM, HAM = demo_mail("train-spam"), demo_mail("train-ham")
UNSEEN = demo_mail("unseen-spam") + demo_mail("unseen-ham")
RESCUED, UNREAD, DISLIKED, MISTAKEN, ERASED = HAM[32:37]


def fill_mailboxes(dovecot):
    """With the same UIDs and UIDVALIDITY every time. Returns the config that reads them."""
    mailboxes = {
        ANN: {"Junk": [RESCUED, *SPAM[:32]], "INBOX": HAM[:32], "Archive": []},
        CAROL: {"Junk": [], "INBOX": [ERASED], "Archive": []},
    }
    for user, folders in mailboxes.items():
        with dovecot.login(user) as client:
            for folder, raws in folders.items():
                client.select_folder(folder)
                update = ["mailbox", "update", "-u", user, "--uid-validity", "1", folder]
                subprocess.run(["doveadm", "-c", dovecot.config, *update], check=True)
                client.unselect_folder()
                for raw in raws:
                    client.append(folder, raw, [SEEN])
            client.append("INBOX", UNREAD)
    return "".join(map(dovecot.account, mailboxes))


def rescue(dovecot):
    with dovecot.login(ANN) as client:
        client.select_folder("Junk")
        client.move([1], "INBOX")


def make(checkout):
    with Dovecot() as dovecot:
        database, config = dovecot.folder / "site.db", dovecot.folder / "site.toml"
        config.write_text(fill_mailboxes(dovecot))

        def run(*args, raws=()):
            command = [sys.executable, "-m", "milter", "--config", config, "--db", database, *args]
            where = {"cwd": checkout, "env": os.environ | {"PYTHONPATH": str(checkout)}}
            return subprocess.check_output(command, input=as_mbox(raws), **where)

        run("retrain")
        rescue(dovecot)
        run("retrain")
        run("learn", "spam", "-", raws=SPAM[32:])
        run("learn", "ham", "-", raws=HAM[37:])
        run("learn", "spam", "-", "--user", BOB, raws=[DISLIKED])
        run("learn", "ham", "-", "--user", DAVE, raws=SPAM[:30])
        run("learn", "spam", "-", raws=[MISTAKEN])
        run("undo", "last")
        run("forget", "--user", CAROL)
        run("rebuild")

        status = json.loads(run("status", "--json"))
        checked = list(map(json.loads, run("check", "--json", "-", raws=UNSEEN).splitlines()))
        expected = {key: status[key] for key in ("messages", "users")} | {"imap_port": dovecot.port}
        expected |= {"flagged": [each["verdict"] == "spam" for each in checked]}
        expected |= {"scores": [each["score"] for each in checked]}
        with closing(sqlite3.connect(database)) as connection:
            [(format,)] = connection.execute("SELECT format FROM nbmilter")
            connection.execute("VACUUM")
        shutil.rmtree(folder := FOLDER / str(format), ignore_errors=True)
        folder.mkdir()
        run("backup", folder / "backup.gz")
        (folder / "site.db.gz").write_bytes(gzip.compress(database.read_bytes()))
        (folder / "expected.json").write_text(json.dumps(expected, indent=1) + "\n")


if __name__ == "__main__":
    make(Path(sys.argv[1] if sys.argv[1:] else ".").absolute())
