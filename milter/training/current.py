"""The model for commands that can wait for one to be trained."""

from milter.config import Settings
from milter.scoring.model import Model
from milter.store.database import Database
from milter.store.models import StoredModel


def current_model(database: Database, settings: Settings) -> Model:
    """The stored model. If the ledger was trained under other settings, this trains one for ours."""
    stored = StoredModel(database, settings.model)
    stored.refresh()
    if stored.missing:
        from milter.training.trainer import Trainer

        Trainer(database, settings).update()
    return stored.require()
