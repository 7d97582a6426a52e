import pytest

from milter.labels.label import ADMIN, Label, Strength, class_name
from milter.labels.standing import own_labels, shared_label


def labels(steps):
    """Each step is "user class strength state"."""
    return [
        Label(
            identity=b"m",
            user=user.replace("admin", ADMIN),
            spam={"spam": True, "ham": False, "none": None}[name],
            strength=Strength[strength.upper()],
            folder="" if state == "held-by-hand" else "INBOX",
            state={"undone": "shared", "held-by-hand": "held"}.get(state, state),
            undone=state == "undone",
            id=number,
        )
        for number, (user, name, strength, state) in enumerate(map(str.split, steps.split(", ")))
    ]


# The labels; what the shared model learns; and whose own verdicts follow which label.
CASES = {
    "the latest act decides": ("ann spam found shared, ann ham act shared", "ham act", "ann ham"),
    "an undone act leaves the one before": (
        "ann spam found shared, ann ham act undone",
        "spam found",
        "ann spam",
    ),
    "users who agree count once": (
        "ann spam found shared, bob spam found shared",
        "spam found",
        "ann spam, bob spam",
    ),
    "users who disagree each get their own": (
        "ann spam act shared, bob ham found shared",
        None,
        "ann spam, bob ham",
    ),
    "mail that is only left yields to an act": (
        "ann ham act shared, bob spam left shared",
        "ham act",
        "ann ham, bob spam",
    ),
    "but not to a personal one": ("ann spam act personal, bob ham left shared", None, "ann spam, bob ham"),
    "a lone contradiction is personal": ("ann spam act personal", None, "ann spam"),
    "a seconded contradiction is shared": (
        "ann spam act personal, bob spam act personal",
        "spam act",
        "ann spam, bob spam",
    ),
    "the admin overrules what came before": (
        "ann spam act shared, admin ham act shared",
        "ham act",
        "admin ham",
    ),
    "finding a message does not overrule the admin": (
        "admin ham act shared, ann spam found shared",
        "ham act",
        "admin ham",
    ),
    "moving it does": ("admin ham act shared, ann spam act shared", "spam act", "ann spam"),
    "a personal label stands beside the admin's": (
        "admin ham act shared, ann spam act personal",
        "ham act",
        "admin ham, ann spam",
    ),
    "what the admin forgot is not found again": ("admin none act shared, ann spam found shared", None, ""),
    "a held mailbox changes nothing": ("ann ham found shared, ann spam act held", "ham found", "ann ham"),
    "a held batch given by hand is personal": (
        "bob ham found shared, ann spam bulk held-by-hand",
        "ham found",
        "bob ham, ann spam",
    ),
    "what is not vetted yet does not count": ("ann spam found new", None, ""),
    "our own verdict is the weakest label": ("ann spam left shared", "spam left", "ann spam"),
    "until a person agrees": (
        "ann spam left shared, bob spam found shared",
        "spam found",
        "ann spam, bob spam",
    ),
}


@pytest.mark.parametrize(("steps", "for_everyone", "own"), CASES.values(), ids=CASES)
def test_labels_add_up(steps, for_everyone, own):
    shared = shared_label(labels(steps))
    assert (shared and f"{class_name(shared.spam)} {shared.strength.name.lower()}") == for_everyone
    theirs = [f"{label.user or 'admin'} {class_name(label.spam)}" for label in own_labels(labels(steps))]
    assert ", ".join(theirs) == own
