"""What following a quiet mailbox costs, by a clock that jumps over each pause."""

import pytest

from milter.imap import follower, internals
from milter.imap.connection import connect
from tests.harness.provider import CAPABILITIES

HOUR = 3600
A_FEW_THOUSAND = 6000


class Clock:
    """Stands in for `time`, and for the event that stops a follower. It notes the commands by the hour."""

    def __init__(self, provider):
        self.now, self._provider, self._commands = 1.0, provider, {}

    def monotonic(self):
        return self.now

    def wait(self, seconds):
        self.now += seconds
        self._commands.setdefault(int(self.now // HOUR), len(self._provider.commands))

    def is_set(self):
        return self.now > 3 * HOUR

    def commands_a_day(self):
        return (self._commands[3] - self._commands[1]) * 12


@pytest.fixture
def clock(provider, monkeypatch):
    def idle(client, is_over):
        while not is_over():
            clock.wait(1)
        return real_idle(client, is_over)

    clock, real_idle = Clock(provider), internals.idle
    monkeypatch.setattr(follower, "time", clock)
    monkeypatch.setattr(internals, "idle", idle)
    return clock


def following(customer, clock):
    """A follower, and the times of its scans."""
    scans = []
    made = follower.MailboxWatcher(customer.mailbox, sorts=False, scan=lambda _: scans.append(clock.now))
    made.stopping = clock
    return made, scans


@pytest.mark.parametrize(
    "habit",
    [
        {},
        {"repeats_count": True},
        {"capabilities": CAPABILITIES.replace(" IDLE", ""), "repeats_count": True},
        {"override": lambda command: command == "IDLE" and "NO not today"},
    ],
    ids=["idle", "repeats the count", "no idle", "refuses to idle"],
)
def test_staying_on_a_quiet_mailbox_costs_a_few_thousand_commands_a_day(provider, customer, clock, habit):
    vars(provider).update(habit)
    staying, scans = following(customer, clock)
    with connect(customer.mailbox) as client:
        staying.stay(client)
    assert clock.commands_a_day() < A_FEW_THOUSAND
    assert len(scans) in (3, 4)
    assert not provider.status_of_selected


def test_visiting_a_quiet_mailbox_costs_a_few_thousand_commands_a_day(provider, customer, clock):
    customer.config.write_text(provider.account("trainer") + 'users = ["ann"]')
    visiting, scans = following(customer, clock)
    while not clock.is_set():
        with connect(customer.mailbox, "secret") as client:
            clock.wait(visiting.visit(client))
    assert clock.commands_a_day() < A_FEW_THOUSAND
    assert len(scans) in (3, 4)
