"""A site's database, driven through the command line."""

import json
from contextlib import closing

from milter.config import ModelSettings, Settings
from milter.labels.label import Label, Strength
from milter.message.extract import read
from milter.store.database import Database
from milter.store.ledger import Run
from milter.store.message import StoredMessage
from milter.store.models import StoredModel
from milter.training.trainer import Trainer
from tests.harness.cli import run_cli
from tests.mail import as_mbox, synthetic


def mail(topic, count, start=0):
    return [synthetic(topic, number) for number in range(start, start + count)]


class Site:
    def __init__(self, location, *options):
        self.location, self._options = str(location), options

    def run(self, *args, raws=None):
        result = run_cli(self.location, *self._options, *args, input=as_mbox(raws) if raws else None)
        assert result.exit_code == 0, result.output
        return result

    def learn(self, label, raws, *options):
        return self.run("learn", label, "-", *options, raws=raws)

    def train(self, count, *options):
        for label in ("spam", "ham"):
            self.learn(label, mail(label, count), *options)
        return self

    def retrain(self, **accounts):
        """One run over accounts, each given as the mail in its spam and ham folders. Returns who was held."""
        with closing(Database(self.location)) as database:
            run = Run(database, "retrain")
            for user, folders in accounts.items():
                for folder, raws in zip(("Junk", "INBOX"), folders, strict=True):
                    found = [StoredMessage.of(each.identity, each.extract, 0) for each in map(read, raws)]
                    label = Label(b"", user, folder == "Junk", Strength.FOUND, folder=folder)
                    run.record([(label._replace(identity=each.identity), each) for each in found])
            return [held.user for held in Trainer(database, Settings()).update()]

    def labels(self, *options):
        return [json.loads(line) for line in self.run("labels", "--json", *options).stdout.splitlines()]

    def check(self, raws, *options, field="verdict"):
        lines = self.run("check", "--json", "-", *options, raws=raws).stdout.splitlines()
        return [json.loads(line)[field] for line in lines]

    def scores(self):
        return self.check(mail("spam", 5, 9000) + mail("ham", 5, 9000), field="score")

    def status(self):
        return json.loads(self.run("status", "--json").stdout)

    def counts(self):
        """Spam and ham, on which the ledger and the model must agree."""
        database = Database(self.location)
        in_model, in_ledger = (
            StoredModel(database, ModelSettings()).refresh().counts,
            self.status()["messages"],
        )
        database.close()
        assert in_model == (in_ledger["spam"], in_ledger["ham"])
        return in_model
