"""Clients that load any milter, SMTP server or spamd, and cost little themselves.

A plan has, for each connection, the writes that each end in a wait for a reply. All encoding is done
in planning.
"""

import os
import selectors
import socket
import tempfile
import time

from tests.harness.milter_client import greeting, negotiation, packet, replies, transaction
from tests.harness.programs import need
from tests.harness.wire import stuffed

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
USERS = 25


def _recipient(raw):
    return b"<user%d@example.test>" % (len(raw) % USERS)


def _smtp_writes(raw):
    return (
        b"MAIL FROM:<sender@example.org>\r\n",
        b"RCPT TO:%b\r\n" % _recipient(raw),
        b"DATA\r\n",
        stuffed(raw),
    )


def milter_plan(port, mail, per_connection):
    """As Postfix does, it waits only for the replies that were negotiated."""
    with socket.create_connection(("127.0.0.1", port)) as probe:
        probe.sendall(negotiation())
        options = int.from_bytes(replies(probe.recv(4096))[0][1][8:12])
    hello = [packet(letter, data=data) for letter, data in replies(greeting())]
    plan = []
    for start in range(0, len(mail), per_connection):
        packets, writes, pending = list(hello), [negotiation()], []
        for raw in mail[start : start + per_connection]:
            packets += [
                *transaction(raw, [_recipient(raw)], leading_space=options & _LEADING_SPACE),
                packet(b"A"),
            ]
        for each in packets:
            unwanted, unanswered = _OPTIONS.get(each[4:5], (0, None))
            if not options & unwanted:
                pending.append(each)
                if unanswered is not None and not options & unanswered:
                    writes.append(b"".join(pending))
                    pending = []
        plan.append([*writes, packet(b"Q")])
    return plan


def smtp_plan(mail, per_connection, hello=b"EHLO"):
    """Nothing is pipelined, as with Postfix's smtpd_proxy_filter. The empty write waits for the greeting."""
    groups = (mail[start : start + per_connection] for start in range(0, len(mail), per_connection))
    transactions = ([write for raw in group for write in _smtp_writes(raw)] for group in groups)
    return [[b"", hello + b" client.example.org\r\n", *writes, b"QUIT\r\n"] for writes in transactions]


def _is_whole(reply):
    """Whether a reply has all arrived. It must be no refusal. A milter's starts with a zero byte."""
    if reply[0]:
        assert reply[:1] in (b"2", b"3"), reply
        return reply.endswith(b"\n") and reply.splitlines()[-1][3:4] != b"-"
    assert reply[4:5] not in (b"y", b"t", b"r"), reply
    return reply[4:5] == b"O" or reply.endswith((b"\0\0\0\1c", b"\0\0\0\1a"))


def play(port, plan, clients, gap=0.0, times=None):
    """Returns how many messages a milter marked as spam. The goodbye's reply is not waited for.

    A connection is due every `gap` seconds, up to `clients` at once. `times` gets the seconds from when
    each was due until its end, so a stall counts in full.
    """
    # epoll would round each wait up to a millisecond.
    selector, flagged, started, made = selectors.SelectSelector(), 0, time.perf_counter(), 0
    while made < len(plan) or selector.get_map():
        due, wait = started + made * gap, None
        if made < len(plan) and len(selector.get_map()) < clients:
            wait = max(0, due - time.perf_counter())
            if wait == 0:
                client, writes = socket.socket(), plan[made][::-1]
                client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                client.connect(("127.0.0.1", port))
                client.sendall(writes.pop())
                selector.register(client, selectors.EVENT_READ, (writes, bytearray(), due))
                made += 1
        for key, _ in selector.select(wait):
            client, (writes, heard, due) = key.fileobj, key.data
            heard += (more := client.recv(65536))
            assert more, "the server hung up"
            if _is_whole(heard):
                flagged += b"X-Spam-Flag\0 YES" in heard or b"X-Spam\0" in heard
                heard.clear()
                client.sendall(writes.pop())
                if not writes:
                    selector.unregister(client).fileobj.close()
                    if times is not None:
                        times.append(time.perf_counter() - due)
    return flagged


def spamc(port, files, clients):
    """Run spamc on each file, and return how many it marked as spam. `subprocess` would be the bottleneck."""
    command = [need("spamc", "spamc"), "-x", "-d", "127.0.0.1", "-p", str(port), "-s", "50000000"]
    with tempfile.TemporaryFile("a+b") as output:
        for turn in range(len(files) + clients):
            if turn >= clients:
                assert os.wait()[1] == 0, "spamc failed"
            if turn < len(files):
                stdin = (os.POSIX_SPAWN_OPEN, 0, files[turn], os.O_RDONLY, 0)
                os.posix_spawn(
                    command[0], command, {}, file_actions=[stdin, (os.POSIX_SPAWN_DUP2, output.fileno(), 1)]
                )
        output.seek(0)
        return output.read().count(b"X-Spam-Flag: YES")
