"""TELL: a client asks us to learn or forget a message. A `nbmilter` subprocess does the work."""

import json
import os

from milter.errors import NbmilterError
from milter.servers.commands import run_command
from milter.servers.service import Session, log
from milter.servers.spamd import replies
from milter.servers.spamd.request import Request


async def tell(request: Request, session: Session) -> bytes:
    """The reply. With neither DidSet nor DidRemove, it means that nothing had to change."""
    if not (session.settings.spamd and session.settings.spamd.learn):
        return replies.error(os.EX_UNAVAILABLE, "learning is off: set `learn = true` in [spamd]")
    learn, forget = ("local" in request.headers.get(name, "").lower() for name in ("set", "remove"))
    label, user = request.headers.get("message-class", "").lower(), request.headers.get("user", "")
    if (learn and (forget or label not in ("spam", "ham"))) or not user.isprintable():
        return replies.error(os.EX_PROTOCOL, "TELL needs a Message-class with Set, or else Remove")
    if not (learn or forget):  # only `remote`: there is no one to report to
        return replies.OK + b"\r\n"
    order = ["learn", label] if learn else ["forget"]
    command = [*order, "-", "--json"]
    if user:
        command.append(f"--user={user}")
    try:
        async with session.service.one_trainer:
            output = await run_command(
                session.service.sources, session.settings, *command, stdin=request.message
            )
    except NbmilterError as error:
        log.error("spamd: %s", error)
        return replies.error(os.EX_TEMPFAIL, "cannot learn now; the daemon's log says why")
    changed = any(json.loads(output)[outcome] for outcome in ("learnt", "relabelled", "forgotten"))
    log.info("spamd: told to %s for %r: %s", " ".join(order), user, "done" if changed else "no change")
    done = b"DidSet: local\r\n" if learn else b"DidRemove: local\r\n"
    return replies.OK + (done if changed else b"") + b"\r\n"
