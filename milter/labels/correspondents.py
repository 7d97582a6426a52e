"""What is kept of the mail that users send: digests that can be tested against, and no address or text."""

from collections.abc import Iterator, Sequence
from hashlib import blake2b


def digest(*parts: object) -> int:
    """A key that fits a signed 64-bit column."""
    return int.from_bytes(blake2b(ascii(parts).encode(), digest_size=8).digest(), signed=True)


def of_message(message_id: str) -> int:
    return digest("sent", message_id)


def of_delivery(message_id: str, recipient: str) -> int:
    return digest("sent", message_id, recipient)


def of_correspondent(user: str, address: str) -> int:
    return digest("wrote to", user, address)


def of_sent_mail(user: str, message_id: str, recipients: Sequence[str]) -> Iterator[int]:
    yield from (of_correspondent(user, address) for address in recipients)
    if message_id:
        yield of_message(message_id)
        yield from (of_delivery(message_id, address) for address in recipients)
