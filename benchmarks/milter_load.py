"""Plays a mail server to any milter. As Postfix does, it waits only for the replies that were negotiated."""

import selectors
import socket
import time

from tests.milter_client import greeting, negotiation, packet, replies, transaction

# For each step, the options by which a milter asks not to be sent it, and not to answer it.
_OPTIONS = {
    b"C": (0x01, 0x1000),
    b"H": (0x02, 0x2000),
    b"M": (0x04, 0x4000),
    b"R": (0x08, 0x8000),
    b"T": (0x200, 0x10000),
    b"L": (0x20, 0x80),
    b"N": (0x40, 0x40000),
    b"B": (0x10, 0x80000),
    b"E": (0, 0),
}
_LEADING_SPACE = 0x100000


def sessions(port, mail, per_connection):
    """For each connection, the writes that each end in a wait for a reply. All encoding is done here."""
    with socket.create_connection(("127.0.0.1", port)) as probe:
        probe.sendall(negotiation())
        options = int.from_bytes(replies(probe.recv(4096))[0][1][8:12])
    hello = [packet(letter, data=data) for letter, data in replies(greeting())]
    planned = []
    for start in range(0, len(mail), per_connection):
        packets, writes, pending = list(hello), [negotiation()], []
        for raw in mail[start : start + per_connection]:
            packets += [*transaction(raw, leading_space=options & _LEADING_SPACE), packet(b"A")]
        for each in packets:
            unwanted, unanswered = _OPTIONS.get(each[4:5], (0, None))
            if not options & unwanted:
                pending.append(each)
                if unanswered is not None and not options & unanswered:
                    writes.append(b"".join(pending))
                    pending = []
        planned.append(writes)
    return planned


def play(port, planned, clients, gap=0.0, times=None):
    """Returns how many messages the milter marked as spam.

    A connection is due every `gap` seconds, up to `clients` at once. `times` gets the seconds from when
    each was due until its end, so a stall counts in full.
    """
    # epoll would round each wait up to a millisecond.
    selector, flagged, started, made = selectors.SelectSelector(), 0, time.perf_counter(), 0
    while made < len(planned) or selector.get_map():
        due, wait = started + made * gap, None
        if made < len(planned) and len(selector.get_map()) < clients:
            wait = max(0, due - time.perf_counter())
            if wait == 0:
                client, writes = socket.socket(), iter(planned[made])
                client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                client.connect(("127.0.0.1", port))
                client.sendall(next(writes))
                selector.register(client, selectors.EVENT_READ, (writes, bytearray(), due))
                made += 1
        for key, _ in selector.select(wait):
            client, (writes, heard, due) = key.fileobj, key.data
            heard += (more := client.recv(65536))
            assert more, "the milter hung up"
            if heard[4:5] != b"O" and not heard.endswith((b"\0\0\0\1c", b"\0\0\0\1a")):
                assert heard[4:5] not in (b"y", b"t", b"r"), heard
                continue
            flagged += b"X-Spam-Flag\0 YES" in heard or b"X-Spam\0" in heard
            heard.clear()
            if write := next(writes, None):
                client.sendall(write)
                continue
            client.sendall(packet(b"Q"))
            selector.unregister(client).fileobj.close()
            if times is not None:
                times.append(time.perf_counter() - due)
    return flagged
