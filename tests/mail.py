"""Mail for tests."""

from importlib.resources import files

from milter.training.files import messages


def demo_mbox(name):
    return files("milter") / "demo_mail" / f"{name}.mbox"


def demo_mail(name):
    """The messages of `train-spam`, `train-ham`, `unseen-spam` or `unseen-ham`, with LF line ends."""
    return [raw for _, raw in messages([demo_mbox(name)])]
