"""What the pages work on: one site's settings and stores, shared by the server's threads."""

from flask import current_app

from milter.config import Settings
from milter.console.address import base_url, host_names
from milter.store.database import Database
from milter.store.sign_ins import SignIns
from milter.training.history import History


class Site:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.host_names = host_names(settings)
        self.tls = base_url(settings).startswith("https:")
        self.database = Database(settings.database)
        self.sign_ins = SignIns(settings.database)
        self.history = History(settings) if settings.history else None


def current_site() -> Site:
    site: Site = current_app.extensions["nbmilter"]
    return site
