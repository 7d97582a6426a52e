"""What a check reports."""

from typing import Literal, NamedTuple

Grade = Literal["ok", "note", "FAIL"]


class Finding(NamedTuple):
    grade: Grade
    subject: str
    text: str  # unless ok, it ends with what to do
