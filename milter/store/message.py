"""A message as the ledger keeps it."""

from typing import NamedTuple

from milter.message.extract import Extract


class StoredMessage(NamedTuple):
    """A row of `messages`. After its identity come the fields of `labels.rules.Source`."""

    identity: bytes
    address: str
    list_id: str
    route: str
    authenticated: bool | None
    received: float
    version: int
    extract: bytes  # packed

    @staticmethod
    def of(identity: bytes, extract: Extract, received: float) -> "StoredMessage":
        origin = extract.origin
        return StoredMessage(
            identity=identity,
            address="" if origin.bounce else origin.address,  # a mail server returns good mail and spam alike
            list_id=origin.list_id,
            route=origin.route,
            authenticated=False if origin.dmarc == "fail" else origin.authenticated or None,
            received=received,
            version=extract.version,
            extract=extract.pack(),
        )
