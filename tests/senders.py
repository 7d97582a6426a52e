"""Mail from chosen senders, and a site that believes its own Authentication-Results."""

import json

from tests.mail import synthetic
from tests.site import Site

ANN, BOB, NEWS = "ann@example.test", "bob@example.test", "news@shop.example"
CONFIG = 'authserv_id = ["mx.example.test"]\n'


def sent_by(sender, raw, *, dmarc=None, through=None, more=""):
    """The message with another From. `through` is the host that handed it over."""
    head = f"Authentication-Results: mx.example.test; dmarc={dmarc}\n" if dmarc else ""
    head += f"Received: from {through} ({through} [203.0.113.9]) by mx.example.test\n" if through else ""
    return f"{head}From: {sender}\n{more}".encode() + raw.partition(b"\n")[2]


def issues(topic, count, sender=NEWS, start=5000, **headers):
    """Messages that the model takes for the topic, "spam" or "ham". No two are near copies."""
    return [sent_by(sender, synthetic(topic, number), **headers) for number in range(start, start + count)]


def bounce_of(raw, notice="Your message could not be delivered: 550 5.1.1 User unknown."):
    head = (
        "From: Mail Delivery System <MAILER-DAEMON@mx.example.org>\nSubject: Undelivered Mail\n"
        'Content-Type: multipart/report; report-type=delivery-status; boundary="b"\n\n'
        f"--b\n\n{notice}\n--b\nContent-Type: message/delivery-status\n\nAction: failed\n"
        "--b\nContent-Type: message/rfc822\n\n"
    )
    return head.encode() + raw + b"--b--\n"


class RuledSite(Site):
    def __init__(self, folder, config=""):
        self.config = folder / "config.toml"
        self.config.write_text(CONFIG + config)
        super().__init__(folder / "nbmilter.db", "--config", self.config)

    def correct(self, label, raws, user):
        """Each on an occasion of its own."""
        for raw in raws:
            self.learn(label, [raw], "--user", user)

    def reasons(self, raws, user=""):
        return set(self.check(raws, "--user", user, field="reason"))

    def kinds(self, raws, user=""):
        return set(self.check(raws, "--user", user))

    def rules(self, *options):
        return [json.loads(line) for line in self.run("rules", "--json", *options).stdout.splitlines()]

    def ruled(self, *options):
        return [(rule["action"], rule["sender"], rule["user"]) for rule in self.rules(*options)]
