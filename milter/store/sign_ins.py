"""The console's sign-in links and sessions. Only digests are stored, so a copy of the file lets no one in."""

import secrets
import time
from hashlib import sha256

import sqlalchemy as sa

from milter.store.side_database import SideDatabase

LINK_SECONDS = 15 * 60
SESSION_SECONDS = 12 * 3600

_metadata = sa.MetaData()
_state = sa.Table("console_state", _metadata, sa.Column("format", sa.BigInteger, nullable=False))
_tokens = sa.Table(
    "console_tokens",
    _metadata,
    sa.Column("digest", sa.LargeBinary, primary_key=True),
    sa.Column("expires", sa.Double, nullable=False),
)


class SignIns(SideDatabase):
    suffix, state, format = "-console", _state, 1

    def new_link(self) -> str:
        """The token of a link that can be used once."""
        with self.writing() as connection:
            return _issue(connection, "link", LINK_SECONDS)

    def sign_in(self, link: str) -> str | None:
        """Use a link up. Returns the token of a new session, unless the link is unknown, used or expired."""
        with self.reading() as connection:  # a stranger's guess takes no lock
            if not connection.scalar(sa.select(sa.exists().where(_is_valid("link", link)))):
                return None
        with self.writing() as connection:
            used = connection.execute(_tokens.delete().where(_is_valid("link", link))).rowcount
            return _issue(connection, "session", SESSION_SECONDS) if used else None

    def is_signed_in(self, session: str) -> bool:
        with self.reading() as connection:
            return bool(connection.scalar(sa.select(sa.exists().where(_is_valid("session", session)))))

    def sign_out(self, session: str) -> None:
        with self.writing() as connection:
            connection.execute(_tokens.delete().where(_is_valid("session", session)))


def _issue(connection: sa.Connection, kind: str, seconds: float) -> str:
    token, now = secrets.token_urlsafe(32), time.time()
    connection.execute(_tokens.delete().where(_tokens.c.expires < now))
    connection.execute(_tokens.insert().values(digest=_digest(kind, token), expires=now + seconds))
    return token


def _is_valid(kind: str, token: str) -> sa.ColumnElement[bool]:
    return (_tokens.c.digest == _digest(kind, token)) & (_tokens.c.expires > time.time())


def _digest(kind: str, token: str) -> bytes:
    """The kind is part of it, so that a link's token is no session's."""
    return sha256(f"{kind} {token}".encode(errors="replace")).digest()
