"""Checks of what rules depend on: that a sender cannot be forged, and that aliases lead to their users."""

from collections.abc import Iterator, Mapping
from pathlib import Path

from milter.config import Settings
from milter.setup.checks.finding import Finding
from milter.setup.postfix import Postfix
from milter.setup.verifiers import OPENDKIM, OPENDMARC, from_verifiers, read_verifier

# The setting without which each verifier lets a forged result pass for its own; see docs/senders.md.
NEEDED = {OPENDKIM: "AlwaysAddARHeader", OPENDMARC: "SPFIgnoreResults"}
TRUE = ("t", "y", "1")  # opendkim.conf(5): only the first letter of a Boolean counts


def check_alias_files(settings: Settings) -> Iterator[Finding]:
    for file in settings.alias_files:
        if file.problem:
            yield Finding("note", "aliases", f"{file.problem}; mend it, or take it out of `alias_files`")


def check_verifiers(
    settings: Settings, postfix: Postfix | None, needed: Mapping[Path, str] = NEEDED
) -> Iterator[Finding]:
    """Only those that Postfix calls, and whose results are believed."""
    if not settings.authserv_id:
        problem = "without `authserv_id`, anyone can forge the From of an allowed sender"
        yield Finding(
            "note", "senders", f"{problem}; set it to the id in your Authentication-Results headers"
        )
        return
    believed = {each.lower() for each in settings.authserv_id}
    for config, setting in needed.items():
        is_believed = postfix and believed.intersection(from_verifiers(postfix, [config]))
        if is_believed and not read_verifier(config).get(setting.lower(), "").lower().startswith(TRUE):
            problem = "a sender can write a result that passes for yours"
            yield Finding("note", "senders", f"{problem}; put `{setting} yes` in {config}")
