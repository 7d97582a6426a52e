"""Where the console is reached. Settings that would expose it raise `NbmilterError`."""

from contextlib import closing
from urllib.parse import urlsplit

from milter.config import Settings
from milter.errors import NbmilterError
from milter.store.sign_ins import SignIns

LOOPBACK_NAMES = ("localhost", "127.0.0.1", "::1")


def base_url(settings: Settings) -> str:
    """Without a final slash."""
    listen, url = settings.console.listen, settings.console.url
    if not url:
        if listen.path or not listen.is_local:
            raise NbmilterError(
                f"[console] listens on {listen}, so `url` must name a TLS proxy in front of it"
            )
        return f"http://{listen}"
    try:
        parts = urlsplit(url)
    except ValueError as error:
        raise NbmilterError(f"[console] `url` is malformed: {error}") from None
    tunnelled = parts.scheme == "http" and parts.hostname in LOOPBACK_NAMES and listen.is_local
    if not (tunnelled or (parts.scheme == "https" and parts.hostname)) or parts.query or parts.fragment:
        raise NbmilterError("[console] `url` must be like https://mail.example.org/nbmilter: it shows mail")
    return parts.geturl().rstrip("/")


def host_names(settings: Settings) -> set[str | None]:
    """Those by which it may be asked for. The port is free, as an SSH tunnel may use any."""
    return {*LOOPBACK_NAMES, urlsplit(base_url(settings)).hostname}


def sign_in_link(settings: Settings) -> str:
    base = base_url(settings)
    with closing(SignIns(settings.database)) as sign_ins:
        return f"{base}/sign-in?token={sign_ins.new_link()}"
