"""The model for commands that can wait for one to be trained."""

from milter.config import Settings
from milter.scoring.model import Model
from milter.store.database import Database
from milter.store.models import StoredModel


def current_model(database: Database, settings: Settings, only_after_upgrade: bool = False) -> Model:
    """The stored model. If the ledger was trained under other settings or by an earlier version, this
    trains one for ours.
    """
    stored = StoredModel(database, settings.model)
    stored.refresh()
    if stored.outdated if only_after_upgrade else stored.missing:
        from milter.training.trainer import Trainer  # slow to import, and seldom needed

        Trainer(database, settings).update()
        stored.refresh()
    return stored.model or stored.require()
