"""Finding the telling words in a message's text, so that the page can mark them."""

import re
from collections.abc import Iterator, Sequence

MOST_MARKED = 12  # words each way
LEAST_POINTS = 0.02
_UNSPACED = "\u3000"  # scripts from here on put no spaces between words


def telling(words: Sequence[tuple[str, float]]) -> dict[str, float]:
    """Of words with their points, strongest first: the strongest for spam, and then for good mail."""
    for_spam = [each for each in words if each[1] >= LEAST_POINTS][:MOST_MARKED]
    for_ham = [each for each in words if each[1] <= -LEAST_POINTS][:MOST_MARKED]
    return dict(for_spam + for_ham)


def marked(text: str, words: dict[str, float]) -> Iterator[tuple[str, float]]:
    """All of the text in pieces, each with its points, or 0 if it is none of the words."""
    patterns = [
        re.escape(word) if word >= _UNSPACED else rf"(?<![^\W_]){re.escape(word)}(?![^\W_])"
        for word in sorted(words, key=len, reverse=True)
    ]
    for piece in re.split(f"({'|'.join(patterns)})", text, flags=re.IGNORECASE) if words else [text]:
        yield piece, words.get(piece.lower(), 0.0)
