"""The config's keys that tell whose mail an address's is, which personal verdicts and rules go by."""

import re
from contextlib import suppress
from pathlib import Path

from milter.errors import NbmilterError
from milter.setup.checks.installation import is_public
from milter.setup.dovecot import read_dovecot
from milter.setup.postfix import split, usable_postfix

# The kinds of table that are made from a text file of that name.
FROM_TEXT = re.compile(r"(?:proxy:)?(?:hash|btree|lmdb|cdb|texthash):(/.+)")


def find() -> dict[str, list[str]]:
    """From this host's Postfix. A file that the service might not be able to read is left out."""
    if not (postfix := usable_postfix()):
        return {}
    tables = split(postfix.values["virtual_alias_maps"]) + split(postfix.values["alias_maps"])
    files = [Path(found[1]) for found in map(FROM_TEXT.fullmatch, tables) if found]
    keys = {"alias_files": [str(file) for file in files if file.is_file() and is_public(file)]}
    with suppress(NbmilterError):  # this user may not read Dovecot's config
        if (dovecot := read_dovecot()) and dovecot.has_system_users():
            keys["local_domains"] = postfix.own_domains()
    return keys
