"""Config to paste into other programs. The docs show these files, and the tests run them."""

import re
from collections.abc import Mapping
from importlib.resources import files


def snippet(name: str, changes: Mapping[str, object] | None = None) -> str:
    """The file's text. `changes` maps its default addresses or paths to those wanted."""
    text = files(__name__).joinpath(name).read_text(encoding="ascii")
    if not changes:
        return text
    return re.sub("|".join(map(re.escape, changes)), lambda default: str(changes[default[0]]), text)
