"""A year of a site's life with real people, beside bogofilter given the same folders.

    unshare -n python -m benchmarks.life INDEX... [--only SCENARIO]... [--seed N]

A cell is the percentage of spam missed, then the good messages lost. `tests/life.py` has the people.
"""

import argparse
import subprocess
import tempfile
from dataclasses import replace
from pathlib import Path
from unittest import mock

from milter.training.files import read_index, read_message
from milter.training.parallel import parallel_map
from tests.life import DILIGENT, LAZIER, LAZY, NEVER, Habits, Mail, Nbmilter, Scenario, live

TIDY = Scenario((DILIGENT,) * 5)
FIRST_RETRAIN = replace(TIDY, first_share=2 / 3, retrain_days=365)
ALL_SORTS = (*(DILIGENT, LAZY) * 11, NEVER, Habits(junks_newsletters=True), Habits(0.7, 0.5, slips=0.02))
SCENARIOS = {
    "tidy": TIDY,
    "70%": Scenario((LAZY,) * 5),
    "one-never": Scenario((*(DILIGENT,) * 4, NEVER)),
    "40%": Scenario((LAZIER,) * 5),
    "misplaced": replace(TIDY, misplaced=0.03),
    "first": FIRST_RETRAIN,
    "first-misplaced": replace(FIRST_RETRAIN, misplaced=0.03),
    "alone": Scenario((Habits(0.7, 0.5, slips=0.005),)),
    "25-users": Scenario(ALL_SORTS),
    "spam-10%": Scenario((LAZY,) * 5, spam_share=0.1),
    "spam-90%": Scenario((LAZY,) * 5, spam_share=0.9),
}


class Bogofilter:
    """With its default thresholds; what it is unsure of goes to the inbox."""

    def __init__(self, folder, files):
        self._command = ["bogofilter", "-C", "-d", folder, "--db-transaction=no", "-b"]
        self._files, self._learnt = files, {}

    def verdicts(self, mail, user):
        if not mail or len(set(self._learnt.values())) < 2:
            return [None] * len(mail)
        lines = self._run("-T", mail).splitlines()
        assert len(lines) == len(mail)
        return [line.split()[-2] == "S" for line in lines]

    def learn(self, labelled):
        steps = {"-N": [], "-S": [], "-s": [], "-n": []}
        for label, mail, _ in labelled:
            if (before := self._learnt.get((label.user, label.identity))) is not None:
                steps["-S" if before else "-N"].append(mail)
            steps["-s" if label.spam else "-n"].append(mail)
            self._learnt[label.user, label.identity] = label.spam
        for option, mail in steps.items():
            if mail:
                self._run(option, mail)

    def _run(self, option, mail):
        names = "".join(f"{self._files[id(each)]}\n" for each in mail)
        done = subprocess.run([*self._command, option], input=names, capture_output=True, text=True)
        assert done.returncode < 3, done.stderr
        return done.stdout


def run(corpus, files, scenario, seed):
    # The scenarios fill the cores already, so each trainer is spared starting processes of its own.
    with tempfile.TemporaryDirectory() as folder, mock.patch("milter.training.stored_mail.parallel_map", map):
        ours = Nbmilter(Path(folder, "site.db"))
        outcome = live(ours, corpus, scenario, seed)
        return outcome, ours.status(), live(Bogofilter(folder, files), corpus, scenario, seed)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("indexes", nargs="+", type=Path)
    parser.add_argument("--only", action="append", choices=SCENARIOS)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args(arguments)
    corpora, files = {}, {}
    for index in options.indexes:
        entries = read_index(index)
        corpora[index.parent.name] = [Mail.of(label == "spam", read_message(file)) for label, file in entries]
        files |= {id(mail): file for mail, (_, file) in zip(corpora[index.parent.name], entries, strict=True)}
    jobs = [(name, corpus) for name in options.only or SCENARIOS for corpus in corpora]
    results = parallel_map(lambda job: run(corpora[job[1]], files, SCENARIOS[job[0]], options.seed), jobs)
    print(f"{'':34}{'nbmilter':>12}{'bogofilter':>14}   nbmilter by thirds   status says")
    pooled = []
    for (name, corpus), (ours, status, theirs) in zip(jobs, results, strict=True):
        thirds = " ".join(f"{ours.missed(third / 3, (third + 1) / 3):6.1%}" for third in range(3))
        estimate = "unknown" if (caught := status.estimated_catch_rate) is None else f"{1 - caught:.1%}"
        lost = sum(ours.ham_lost) / len(ours.ham_lost)
        print(
            f"{name:18}{corpus:16}{_cell([ours])}  {_cell([theirs])}  {thirds}   {estimate:8} lost {lost:.2%}"
        )
        pooled.append((ours, theirs))
        if len(pooled) == len(corpora):
            ours, theirs = zip(*pooled, strict=True)
            ham = sum(len(each.ham_lost) for each in ours)
            print(f"{name:18}{'all':16}{_cell(ours)}  {_cell(theirs)}  of {ham:,} ham\n", flush=True)
            pooled = []


def _cell(outcomes):
    missed = [each for outcome in outcomes for each in outcome.spam_missed]
    return f"{sum(missed) / len(missed):6.1%} /{sum(sum(outcome.ham_lost) for outcome in outcomes):4}"


if __name__ == "__main__":
    main()
