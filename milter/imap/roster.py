"""The mailboxes that a command goes through. An account whose users cannot be listed stops no other."""

from collections.abc import Callable, Sequence

from milter.config import ImapAccount, Settings
from milter.errors import NbmilterError
from milter.imap.connection import NO_ACCOUNT, ImapError, Mailbox, mailboxes_of


class Roster:
    """With `only`, just those users' mailboxes. `warn` hears of a list that cannot be read, once."""

    def __init__(self, only: Sequence[str], warn: Callable[[str], None]) -> None:
        self.problems: set[str] = set()  # at the last reading
        self._only, self._warn = only, warn
        self._listed: dict[ImapAccount, list[Mailbox]] = {}

    def read(self, settings: Settings) -> list[Mailbox]:
        """An account whose list cannot be read keeps the users that it had."""
        listed, problems = {}, set()
        for account in settings.imap:
            try:
                listed[account] = mailboxes_of(account)
            except ImapError as error:
                listed[account] = self._listed.get(account, [])
                problems.add(str(error))
        for problem in sorted(problems - self.problems):
            self._warn(problem)
        self._listed, self.problems = listed, problems
        only = set(map(settings.user, self._only))
        every = (mailbox for mailboxes in listed.values() for mailbox in mailboxes)
        return [mailbox for mailbox in every if not only or settings.user(mailbox.address) in only]

    def read_first(self, settings: Settings) -> list[Mailbox]:
        """Like `read`, but having no account, or not having a user that is asked for, is an error."""
        if not settings.imap:
            raise NbmilterError(NO_ACCOUNT)
        mailboxes = self.read(settings)
        found = {settings.user(mailbox.address) for mailbox in mailboxes}
        if unknown := set(map(settings.user, self._only)) - found:
            raise NbmilterError(f"no [[imap]] account in the config has the user {min(unknown)}")
        return mailboxes
