"""What proxy/connection.py assumes of aiosmtpd's private names, tried on aiosmtpd itself."""

import asyncio
import socket

from aiosmtpd.smtp import SMTP


def with_a_client(check, kind=SMTP, **options):
    async def run():
        ours, theirs = socket.socketpair()
        server = kind(object(), hostname="localhost", **options)
        await asyncio.get_running_loop().connect_accepted_socket(lambda: server, ours)
        reader, writer = await asyncio.open_connection(sock=theirs)
        try:
            await asyncio.wait_for(check(server, reader, writer), 20)
        finally:
            writer.close()

    asyncio.run(run())


class Silent(SMTP):
    async def _handle_client(self):
        await self.push("220 ours")
        await asyncio.Event().wait()


def test_handle_client_is_the_command_loop():
    async def check(server, reader, writer):
        assert await reader.readline() == b"220 ours\r\n"

    with_a_client(check, Silent)


def test_cancelling_handler_coroutine_hangs_up():
    async def check(server, reader, writer):
        await reader.readline()
        server._handler_coroutine.cancel()
        assert await reader.read() == b""

    with_a_client(check)


def test_commands_are_read_from_reader():
    async def check(server, reader, writer):
        await reader.readline()
        server._reader.feed_data(b"NOOP\r\n")
        assert await reader.readline() == b"250 OK\r\n"

    with_a_client(check)


def test_writer_is_the_stream_to_the_client():
    async def check(server, reader, writer):
        await reader.readline()
        server._writer.write(b"ours\r\n")
        await server._writer.drain()
        assert await reader.readline() == b"ours\r\n"

    with_a_client(check)


def test_bytes_put_back_in_the_readers_buffer_are_read_first():
    async def check(server, reader, writer):
        server._reader.feed_data(b"second\n")
        server._reader._buffer[:0] = b"first\n"
        assert [await server._reader.readline() for _ in range(2)] == [b"first\n", b"second\n"]

    with_a_client(check, Silent)


def test_only_reset_timeout_starts_the_idle_timer():
    class Timeless(SMTP):
        def _reset_timeout(self, duration=None):
            pass

        def connection_lost(self, error):
            pass

    async def check(server, reader, writer):
        await reader.readline()
        for _ in range(3):
            writer.write(b"NOOP\r\n")
            assert await reader.readline() == b"250 OK\r\n"

    with_a_client(check, Timeless, timeout=0)
