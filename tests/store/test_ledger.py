from milter.labels.label import ADMIN, MAX_SINGLE_ACTS, Label, Strength
from milter.message.extract import Extract
from milter.store.ledger import Run, labels_by_message
from milter.store.message import StoredMessage
from milter.store.removal import erase_user, prune
from milter.store.runs import list_runs, undo_run


def act(name, strength=Strength.ACT, user=ADMIN, number=0, state="shared", **more):
    identity, spam = number.to_bytes(16), None if name is None else name == "spam"
    label = Label(identity, user, spam, strength, state=state, **more)
    return label, StoredMessage.of(identity, Extract(), received=number)


def record(database, *acts):
    return Run(database, "test").record(acts)


def stored(database):
    with database.reading() as connection:
        return [label for labels in labels_by_message(connection).values() for label in labels]


def kept(database):
    return {int.from_bytes(label.identity) for label in stored(database)}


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
    found = [act("spam", Strength.FOUND, "ann", number) for number in range(4)]
    record(database, *found[:3])
    record(database, found[3])
    undo_run(database, 2)
    record(database, act("ham", number=0), act("ham", user="ann", number=1), act(None, number=2))
    assert record(database, *found) == ["unchanged"] * 4
    assert [run.command for run in list_runs(database)] == ["test", "test", "undo 2", "test"]


def test_pruning_keeps_recent_mail_the_rarer_class_and_corrections(database):
    correction, rare = act("ham", number=0, taken_for_spam=True), [act("spam", number=n) for n in (1, 2)]
    record(database, correction, *rare, *(act("ham", number=n) for n in range(3, 100)))
    prune(database, 10)
    assert kept(database) == {0, 1, 2, *range(93, 100)}


def test_held_labels_push_nothing_out_at_the_cap(database):
    record(database, *(act("spam" if n % 2 else "ham", number=n) for n in range(10)))
    record(
        database,
        *(act("spam", user="bob", number=n, state="held", taken_for_spam=False) for n in range(10, 25)),
    )
    prune(database, 10)
    assert kept(database) == {*range(10), *range(15, 25)}


def test_many_acts_of_one_user_in_a_run_are_bulk_however_they_are_batched(database):
    run = Run(database, "test")
    for user, count, start in (("ann", MAX_SINGLE_ACTS, 0), ("bob", MAX_SINGLE_ACTS, 100), ("bob", 1, 200)):
        run.record([act("spam", user=user, number=start + n) for n in range(count)])
    assert {(each.user, each.strength) for each in stored(database)} == {
        ("ann", Strength.ACT),
        ("bob", Strength.BULK),
    }


def test_no_scan_brings_an_erased_user_back_whoever_else_has_the_message(database):
    hers = [act("spam", Strength.FOUND, "ann", number, folder="Junk") for number in range(3)]
    record(database, *hers, act("spam", user="bob", number=1))
    erase_user(database, "ann")
    record(database, act("spam", number=2))
    assert record(database, *hers) == ["unchanged"] * 3
    assert {label.user for label in stored(database)} == {"bob", ADMIN}
