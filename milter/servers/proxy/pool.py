"""Connections to the next hop that a busy proxy keeps for a moment, for its next client.

Postfix opens a connection for each message, and opening another onwards costs about as much as scoring.
A quiet proxy keeps none, so it ties up none of the next hop's processes. Nothing here can fail.
"""

import asyncio
import time
from collections import deque

from milter.config import Address
from milter.servers.proxy.next_hop import NextHop

BUSY = 50  # clients a second
KEEP_SECONDS = 0.1


class ConnectionPool:
    """Those of one listener in one worker."""

    def __init__(self) -> None:
        self._kept: dict[NextHop, asyncio.TimerHandle] = {}
        self._departures: deque[float] = deque(maxlen=BUSY)

    def take(self, address: Address, client_name: str) -> NextHop | None:
        """One that was greeted under this name, if there is any."""
        for hop in reversed(self._kept):
            if hop.client_name == client_name and hop.address == address and hop.is_clean:
                self._kept.pop(hop).cancel()
                return hop
        return None

    def give_back(self, hop: NextHop) -> None:
        """Keep it or close it."""
        self._departures.append(now := time.monotonic())
        if hop.is_clean and len(self._departures) == BUSY and now - self._departures[0] < 1:
            self._kept[hop] = asyncio.get_running_loop().call_later(KEEP_SECONDS, self._expire, hop)
        else:
            hop.close()

    def _expire(self, hop: NextHop) -> None:
        del self._kept[hop]
        hop.close()
