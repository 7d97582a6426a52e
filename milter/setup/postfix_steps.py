"""The `postconf` commands that have Postfix call nbmilter."""

import re
from collections.abc import Mapping

from milter.config import Address, ProxySettings, Settings
from milter.errors import NbmilterError
from milter.setup.checks.mail_path import check_postfix
from milter.setup.postfix import Postfix, names, split
from milter.setup.programs import run
from milter.setup.steps import RunCommand, Step
from milter.snippets import snippet

RELOAD = ("postfix", "reload")
NO_POSTFIX = "Postfix is not on this host, or `postconf` fails"


def filter_step(postfix: Postfix | None, setup: str, settings: Settings) -> Step:
    """For the milter and the two SMTP proxies."""
    listener = settings.milter if setup == "postfix" else settings.smtp
    assert listener
    addresses = dict.fromkeys(["127.0.0.1:8894", "127.0.0.1:10025"], str(listener.listen))
    addresses["[127.0.0.1]:10025"] = f"[{listener.listen.host}]:{listener.listen.port}"
    if isinstance(listener, ProxySettings):
        addresses["127.0.0.1:10026"] = str(listener.relay)
    lines = snippet("postfix-milter.cf" if setup == "postfix" else f"{setup}.cf", addresses)
    try:
        if not postfix:
            raise NbmilterError(NO_POSTFIX)
        _check_ready(postfix, listener.listen)
        changes = _milter(postfix, listener.listen) if setup == "postfix" else _proxy(postfix, lines)
    except NbmilterError as error:
        title = (
            "In /etc/postfix/master.cf, put this in place of the `smtp inet` line, and run `postfix reload`."
            "\nKeep that line's own options, and list any milters of main.cf ahead of nbmilter"
        )
        return Step(title, by_hand=lines, obstacle=str(error))
    if setup == "postfix-after-queue":
        # On the way back, mail that is queued for the filter must lose its mark, or it stays queued.
        # The hold queue is left out, since requeueing would release it.
        requeue = ("postsuper", "-r", "ALL", "incoming", "active", "deferred")
        changes.insert(0, RunCommand(("postfix", "check"), undo=requeue))
    return Step(
        "Have Postfix call nbmilter for mail on port 25",
        changes,
        RELOAD,
        check=lambda: check_postfix(settings),
        obstacle=stopped(),
    )


def stopped() -> str:
    """Why Postfix could not be reloaded, or nothing."""
    try:
        run("postfix", "status")
        run("postfix", "check")
    except NbmilterError as error:
        return f"Postfix must be running, with a config that it accepts ({error})"
    return ""


def _check_ready(postfix: Postfix, listen: Address) -> None:
    if not postfix.entrances():
        raise NbmilterError("master.cf has no smtpd on port 25")
    if listen.path and not set(postfix.entrances()) <= set(postfix.callers(listen)):
        raise NbmilterError("Postfix's path to a unix socket depends on its chroot: listen on a port instead")


def _milter(postfix: Postfix, listen: Address) -> list[RunCommand]:
    """nbmilter goes last, so that it sees what the other milters have found out."""
    options = {}
    for entrance in postfix.entrances():
        if postfix.setting(entrance, "smtpd_proxy_filter"):
            raise NbmilterError(f"a milter sees no mail on {entrance}, which has an smtpd_proxy_filter")
        key = f"{entrance}/smtpd_milters"
        in_main = split(postfix.written.get("smtpd_milters", ""))
        present = split(postfix.written[key]) if key in postfix.written else in_main
        if entrance in postfix.callers(listen):
            if key not in postfix.written or len(present) > 1:
                continue
            # nbmilter alone is listed here, which has switched main.cf's milters off.
            wanted = [milter for milter in in_main if not names(milter, listen)] + present
        else:
            wanted = [*present, f"inet:{listen}"]
        options[key] = ",".join(map(_without_spaces, wanted))
    return set_options(postfix, options)


def _without_spaces(milter: str) -> str:
    """master.cf allows none. Between a milter's options, a comma means the same."""
    return re.sub(r"[\s,]+", ",", re.sub(r"(?<=[{=])\s+|\s+(?=[}=])", "", milter))


def _proxy(postfix: Postfix, lines: str) -> list[RunCommand]:
    """The snippet's first service stands for each entrance. The others are added."""
    entrance_line, *service_lines = (" ".join(entry.split()) for entry in re.split(r"\n(?=\S)", lines))
    wanted = dict(re.findall(r"-o (\w+)=(\S*)", entrance_line))
    options = {}
    for entrance in postfix.entrances():
        for hook in ("smtpd_proxy_filter", "content_filter"):
            if (other := postfix.setting(entrance, hook)) not in ("", wanted.get(hook)):
                raise NbmilterError(f"{entrance} has a filter already ({hook} = {other})")
        if "smtpd_proxy_filter" in wanted and postfix.setting(entrance, "smtpd_milters"):
            raise NbmilterError(
                "a proxy before the queue would hide mail from your milters: use another set-up"
            )
        for name, value in wanted.items():
            merged = dict.fromkeys([*split(postfix.setting(entrance, name)), value])
            options[f"{entrance}/{name}"] = ",".join(merged)

    changes = []
    for line in service_lines:
        service = "/".join(line.split()[:2])
        if f"{service}/command" not in postfix.values:
            add, remove = ("postconf", "-M", f"{service}={line}"), ("postconf", "-MX", service)
            changes.append(RunCommand(add, remove, postfix.file("master.cf")))
        elif "nbmilter" in service or postfix.setting(service, "syslog_name") == "postfix/filtered":
            options |= {f"{service}/{name}": value for name, value in re.findall(r"-o (\w+)=(\S*)", line)}
        else:
            raise NbmilterError(f"master.cf has another service at {service}")
    return changes + set_options(postfix, options)


def set_options(postfix: Postfix, options: Mapping[str, str]) -> list[RunCommand]:
    """A key with slashes is a service's option in master.cf, and any other is a parameter of main.cf."""
    changes = []
    for key, value in options.items():
        flag, file = ("-P", "master.cf") if "/" in key else ("-e", "main.cf")
        if key not in postfix.written:
            undo = ("postconf", "-PX" if "/" in key else "-X", key)
        elif postfix.written[key] != value:
            undo = ("postconf", flag, f"{key}={postfix.written[key]}")
        else:
            continue
        changes.append(RunCommand(("postconf", flag, f"{key}={value}"), undo, postfix.file(file)))
    return changes
