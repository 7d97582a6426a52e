"""A site's database, driven through the command line."""

import json

from milter.config import ModelSettings
from milter.store.database import Database
from milter.store.models import StoredModel
from tests.conftest import run_cli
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
