from milter.store.labels import ADMIN

from milter.store.ledger import Act, Run, histories
from milter.store.removal import prune
from milter.store.runs import list_runs, undo_run


def act(label, kind="told", user=ADMIN, number=0, correction=False):
    return Act(number.to_bytes(16), b"extract", label, user, kind, "test", float(number), correction)


def record(database, *acts):
    return Run(database, "test").record(acts)


def kept(database):
    with database.reading() as connection:
        return {int.from_bytes(identity) for identity in histories(connection)}


def test_outcomes_follow_the_labels(database):
    acts = [act(None), act("spam"), act("spam"), act("ham"), act(None), act(None), act("ham")]
    expected = ["unknown", "learnt", "unchanged", "relabelled", "forgotten", "unknown", "learnt"]
    assert record(database, *acts) == expected


def test_a_run_that_changes_nothing_is_not_listed(database):
    record(database, act("spam"))
    record(database, act("spam"))
    assert [(run.id, run.spam) for run in list_runs(database)] == [(1, 1)]


def test_a_dry_run_gives_outcomes_and_writes_nothing(database):
    assert Run(database, "test", dry_run=True).record([act("spam")]) == ["learnt"]
    assert kept(database) == set()


def test_finding_a_message_again_brings_back_nothing_that_was_corrected_forgotten_or_undone(database):
    found = [act("spam", "found", "ann", number) for number in range(4)]
    record(database, *found[:3])
    record(database, found[3])
    undo_run(database, 2)
    record(database, act("ham", number=0), act("ham", user="ann", number=1), act(None, number=2))
    assert record(database, *found) == ["unchanged"] * 4
    assert len(list_runs(database)) == 3


def test_pruning_keeps_recent_mail_the_rarer_class_and_corrections(database):
    correction, rare = act("ham", number=0, correction=True), [act("spam", number=n) for n in (1, 2)]
    record(database, correction, *rare, *(act("ham", number=n) for n in range(3, 100)))
    prune(database, 10)
    assert kept(database) == {0, 1, 2, *range(93, 100)}
