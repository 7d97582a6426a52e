"""A year in the life of a site: mail comes, people react as people do, and the filter learns from it.

The mailboxes are imagined. The label rules, the ledger, the trainer, the threshold and the rules are real.
"""

import random
from collections import Counter, defaultdict
from dataclasses import dataclass, field

from milter.config import Settings
from milter.labels.label import Label
from milter.labels.mailbox import DAY, SEEN, Context, Copy, Trail, decide
from milter.message.extract import read
from milter.store.database import Database
from milter.store.ledger import Run
from milter.store.message import StoredMessage
from milter.store.models import StoredModel
from milter.training.status import read_status
from milter.training.trainer import Trainer

YEAR = 365 * DAY
MAX_DELAY = 5 * DAY  # before someone gets round to a message
INBOX, JUNK = 1, 2


@dataclass(frozen=True)
class Habits:
    junks: float = 1.0  # the share of missed spam that they move; the rest stays in the inbox, read
    rescues: float = 1.0  # and of lost ham
    slips: float = 0.0  # the share of all their mail that they move the wrong way
    junks_newsletters: bool = False


DILIGENT, LAZY, LAZIER, NEVER = Habits(), Habits(0.7, 0.5), Habits(0.4, 0.5), Habits(0, 0)


@dataclass(frozen=True)
class Scenario:
    people: tuple[Habits, ...]
    first_share: float = 0.1  # of the mail, which is in the folders before there is a filter
    misplaced: float = 0.0  # of that, in the wrong folder
    spam_share: float | None = None  # None: as in the corpus
    retrain_days: int = 7


@dataclass(frozen=True)
class Mail:
    spam: bool
    raw: bytes
    reading: object
    stored: StoredMessage

    @staticmethod
    def of(spam, raw):
        reading = read(raw)
        return Mail(spam, raw, reading, StoredMessage.of(reading.identity, reading.extract, 0))


@dataclass
class Outcome:
    """Each list has a truth for each message, in the order of arrival."""

    spam_missed: list[bool] = field(default_factory=list)
    ham_lost: list[bool] = field(default_factory=list)

    def missed(self, start=0.0, end=1.0):
        """The share of spam missed in a part of the year."""
        part = self.spam_missed[int(start * len(self.spam_missed)) : int(end * len(self.spam_missed))]
        return sum(part) / len(part)


class Nbmilter:
    def __init__(self, location):
        self.settings, self.database = Settings(), Database(str(location))
        self._trainer, self._stored = (
            Trainer(self.database, self.settings),
            StoredModel(self.database, self.settings.model),
        )

    def verdicts(self, mail, user):
        """Whether each is flagged; None while the filter cannot say."""
        verdicts = self._stored.require().verdicts(
            [each.reading.extract for each in mail], [[user]] * len(mail)
        )
        return [None if verdict.kind == "untrained" else verdict.is_spam for verdict in verdicts]

    def learn(self, labelled):
        offers = [(label, mail.stored._replace(received=time)) for label, mail, time in labelled]
        Run(self.database, "retrain").record(offers)
        self._trainer.update()

    def status(self):
        return read_status(self.database, self.settings)


class _Mailbox:
    def __init__(self, user):
        self.user = user
        self.copies = defaultdict(dict)  # by identity and UID
        self.trails = defaultdict(Trail)
        self.unsettled = {}  # the mail that a scan has to look at, by identity

    def put(self, mail, copy):
        self.copies[copy.identity][copy.uid] = copy
        self.unsettled[copy.identity] = mail

    def scan(self, now, filing_since):
        context = Context(self.user, now, filing_since)
        for identity, mail in list(self.unsettled.items()):
            copies = list(self.copies[identity].values())
            self.trails[identity], answer = decide(copies, self.trails[identity], None, context)
            if isinstance(answer, Label):
                yield answer._replace(folder="Junk" if answer.spam else "INBOX"), mail, copies[0].received
            if isinstance(answer, Label) or answer is None:
                del self.unsettled[identity]


def live(spam_filter, corpus, scenario, seed=0):
    """`corpus` lists `Mail` in the order of arrival. With one seed, any filter meets the same choices."""
    rng = random.Random(seed)
    corpus = _with_spam_share(corpus, scenario.spam_share, rng)
    first, newsletters = int(len(corpus) * scenario.first_share), _newsletters(corpus)
    mailboxes = [_Mailbox(f"user{number}@example.org") for number in range(len(scenario.people))]
    start, outcome, reactions = 2 * YEAR, {}, []
    arrivals = [
        (start + YEAR * (uid - first) / (len(corpus) - first), uid, mail, rng.randrange(len(mailboxes)))
        for uid, mail in enumerate(corpus)
    ]
    luck = [(rng.random(), rng.random(), rng.random() * MAX_DELAY) for _ in corpus]
    for time, uid, mail, owner in arrivals[:first]:
        mailboxes[owner].put(
            mail, _copy(mail, uid, time, mail.spam ^ (luck[uid][0] < scenario.misplaced), None, SEEN)
        )

    for now in range(start, start + YEAR, period := scenario.retrain_days * DAY):
        for _, owner, mail, copy in (reaction for reaction in reactions if reaction[0] <= now):
            mailboxes[owner].put(mail, copy._replace(noticed=now))
        reactions = [reaction for reaction in reactions if reaction[0] > now]
        spam_filter.learn([offer for mailbox in mailboxes for offer in mailbox.scan(now, filing_since=start)])

        due = [arrival for arrival in arrivals[first:] if now <= arrival[0] < now + period]
        for owner, (mailbox, habits) in enumerate(zip(mailboxes, scenario.people, strict=True)):
            theirs = [arrival for arrival in due if arrival[3] == owner]
            verdicts = spam_filter.verdicts([mail for _, _, mail, _ in theirs], mailbox.user)
            for (time, uid, mail, _), verdict in zip(theirs, verdicts, strict=True):
                flagged, (effort, slip, delay) = bool(verdict), luck[uid]
                unwanted = mail.spam or (habits.junks_newsletters and _sender(mail) in newsletters)
                if unwanted == mail.spam:
                    outcome[uid] = flagged != mail.spam
                moves = flagged != unwanted and effort < (habits.rescues if flagged else habits.junks)
                moves ^= slip < habits.slips
                mailbox.put(mail, _copy(mail, uid, time, flagged, verdict, marks=0))
                after = _copy(mail, uid, time, flagged ^ moves, verdict, SEEN)._replace(placed=moves)
                reactions.append((time + delay, owner, mail, after))
    wrong = [(corpus[uid].spam, outcome[uid]) for uid in sorted(outcome)]
    return Outcome([each for spam, each in wrong if spam], [each for spam, each in wrong if not spam])


def _copy(mail, uid, time, in_junk, verdict, marks):
    return Copy(
        folder=JUNK if in_junk else INBOX,
        uid=uid,
        identity=mail.reading.identity,
        in_spam=in_junk,
        marks=marks,
        tagged=verdict,
        received=time,
        placed=False,
        noticed=time,
    )


def _with_spam_share(corpus, share, rng):
    """Leave out some of whichever class there is too much of."""
    if share is None:
        return corpus
    spam = sum(mail.spam for mail in corpus)
    wanted_odds = share / (1 - share) / (spam / (len(corpus) - spam))
    return [mail for mail in corpus if rng.random() < (wanted_odds if mail.spam else 1 / wanted_odds)]


def _sender(mail):
    return mail.reading.extract.origin.address


def _newsletters(corpus):
    """The most frequent senders of good mail stand for them."""
    senders = Counter(_sender(mail) for mail in corpus if not mail.spam and _sender(mail))
    return {sender for sender, _ in senders.most_common(8)}
