import pytest
from milter.store.labels import ADMIN, Event, Teaching, teachings

SPAM, HAM = Teaching("spam"), Teaching("ham")
FOUND_SPAM, FOUND_HAM = Teaching("spam", "found"), Teaching("ham", "found")


def history(*steps):
    """Each step is "user label kind scope"."""
    fields = (step.split() for step in steps)
    return [
        Event(n, b"m", user.replace("admin", ADMIN), None if label == "none" else label, kind, False, scope)
        for n, (user, label, kind, scope) in enumerate(fields)
    ]


CASES = {
    "the latest act decides": (["ann spam found shared", "ann ham moved shared"], {ADMIN: HAM}),
    "an undone act leaves the one before": (
        ["ann spam found shared", "ann ham moved undone"],
        {ADMIN: FOUND_SPAM},
    ),
    "users who agree count once": (["ann spam found shared", "bob spam found shared"], {ADMIN: FOUND_SPAM}),
    "users who disagree each get their own": (
        ["ann spam found shared", "bob ham found shared"],
        {"ann": SPAM, "bob": HAM},
    ),
    "a lone contradiction is personal": (["ann spam moved personal"], {"ann": SPAM}),
    "a seconded contradiction is shared": (
        ["ann spam moved personal", "bob spam moved personal"],
        {ADMIN: SPAM},
    ),
    "the admin overrules what came before": (
        ["ann spam moved shared", "admin ham told shared"],
        {ADMIN: HAM},
    ),
    "finding a message does not overrule the admin": (
        ["admin ham told shared", "ann spam found shared"],
        {ADMIN: HAM},
    ),
    "moving it does": (["admin ham told shared", "ann spam moved shared"], {ADMIN: SPAM}),
    "a personal label stands beside the admin's": (
        ["admin ham told shared", "ann spam told personal"],
        {ADMIN: HAM, "ann": SPAM},
    ),
    "what the admin forgot is not found again": (["admin none told shared", "ann spam found shared"], {}),
    "a held mailbox changes nothing": (["ann ham found shared", "ann spam moved held"], {ADMIN: FOUND_HAM}),
    "a held batch given by hand is personal": (
        ["bob ham found shared", "ann spam told held"],
        {ADMIN: FOUND_HAM, "ann": SPAM},
    ),
    "what is not vetted yet does not count": (["ann spam found new"], {}),
    "our own verdict is marked as assumed": (
        ["ann spam assumed shared"],
        {ADMIN: Teaching("spam", "assumed")},
    ),
    "until a person agrees": (["ann spam assumed shared", "bob spam found shared"], {ADMIN: FOUND_SPAM}),
}


@pytest.mark.parametrize(("steps", "expected"), CASES.values(), ids=CASES)
def test_events_add_up(steps, expected):
    assert {user: taught for (_, user), taught in teachings({b"m": history(*steps)}).items()} == expected
