"""CSS colours, reduced so that those which are too close to tell apart are equal."""

import re
from colorsys import hls_to_rgb
from contextlib import suppress
from functools import lru_cache

from webcolors import name_to_hex

MAX_COLOUR = 40  # characters
WHITE, CLEAR = "fff", "transparent"
INHERITED = ("", "inherit", "unset", "currentcolor")
_LEAST_OPACITY = 0.1

_HEX = re.compile(r"#*+([0-9a-f]{3,4}|[0-9a-f]{6}|[0-9a-f]{8})")
_NUMBER = r"[\s,/]*+((?:\d{1,3}+(?:\.\d{1,20}+|)|\.\d{1,20}+)%?+)(?:deg|)"
_FUNCTION = re.compile(rf"(rgb|hsl)a?\({_NUMBER * 3}(?:{_NUMBER})?")


@lru_cache(maxsize=1024)
def shade(written: str) -> str:
    """One hexadecimal digit a channel. What is not known as a colour stays as it is."""
    colour = written.lower().strip()
    if colour.isalpha():
        with suppress(ValueError):
            colour = name_to_hex(colour)
    if digits := _HEX.fullmatch(colour):
        channels = digits[1][::2] if len(digits[1]) > 4 else digits[1]
        return CLEAR if channels[3:] == "0" else channels[:3]
    if function := _FUNCTION.match(colour):
        return _of_function(*function.groups("1"))
    return "" if colour in INHERITED else colour


def _of_function(name: str, *numbers: str) -> str:
    first, second, third, opacity = numbers
    if _share(opacity, 1) < _LEAST_OPACITY:
        return CLEAR
    if name == "hsl":
        channels = hls_to_rgb(_share(first, 360), _share(third, 100), _share(second, 100))
    else:
        channels = _share(first, 255), _share(second, 255), _share(third, 255)
    return "".join([f"{round(channel * 255) // 16:x}" for channel in channels])


def _share(number: str, whole: int) -> float:
    return min(float(number.rstrip("%")) / (100 if number.endswith("%") else whole), 1)
