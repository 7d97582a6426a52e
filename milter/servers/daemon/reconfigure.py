"""Reading the config again on SIGHUP. A bad config is logged, and the old one stays."""

import msgspec

from milter.config import Settings, Sources
from milter.errors import NbmilterError, printable
from milter.servers.service import log


def reloaded(sources: Sources, old: Settings, quiet: bool = False) -> Settings:
    """The settings to go on with. The sockets stay as they are, so a listener that moved keeps its table."""
    try:
        new = sources.load()
    except NbmilterError as error:
        log.error("not reloaded, the old config stays: %s", printable(str(error)))
        return old
    before, after = ({name: on.listen for name, on in each.listeners.items()} for each in (old, new))
    moved = sorted(name for name in before | after if before.get(name) != after.get(name))
    if not quiet:
        for name in moved:
            log.warning("[%s] stays as it was: adding, moving or removing a listener needs a restart", name)
        log.info("reloaded the config")
    return msgspec.structs.replace(new, **{name: getattr(old, name) for name in moved})
