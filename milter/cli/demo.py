"""`demo`."""

import signal
import smtplib
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click

from milter.cli.output import styled_verdict
from milter.config import Address, ConsoleSettings, HistorySettings, Settings
from milter.errors import NbmilterError

LOOPBACK = "127.0.0.1"


@click.command(epilog="\b\nExamples:\n  nbmilter demo\n  nbmilter demo --console")
@click.option("--console", is_flag=True, help="Show the web console on a month of mail, until interrupted.")
def demo(console: bool) -> None:
    """Train on bundled mail, and send more through the real proxy.

    All of it happens on loopback and in a temporary folder. The mail is model-written.
    """
    if console:
        _show_console()
    else:
        _show_proxy()


def _show_console() -> None:
    from milter.console.address import sign_in_link
    from milter.console.server import serve
    from milter.training.demo_site import fill

    # SIGTERM is then as Ctrl-C, and the folder is removed either way.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with tempfile.TemporaryDirectory(prefix="nbmilter-demo") as folder:
        console = ConsoleSettings(listen=Address(f"{LOOPBACK}:{_free_port()}"))
        settings = Settings(database=f"{folder}/demo.db", history=HistorySettings(), console=console)
        click.echo("Filtering a month of bundled mail...", err=True)
        fill(settings)

        def on_ready() -> None:
            click.echo(
                "Open this link, which works once. Ctrl-C ends the demo and deletes its mail.", err=True
            )
            click.echo(sign_in_link(settings))

        serve(settings, on_ready)


def _show_proxy() -> None:
    from email import message_from_bytes, policy

    from milter.training.demo_site import MAIL
    from milter.training.files import messages

    with tempfile.TemporaryDirectory(prefix="nbmilter-demo") as folder, _mailbox() as (relay, arrived):
        port, config = _free_port(), Path(folder, "config.toml")
        config.write_text(f'smtp = {{listen = "{LOOPBACK}:{port}", relay = "{LOOPBACK}:{relay}"}}')
        command = [sys.executable, "-P", "-m", "milter", "--config", str(config), "--db", f"{folder}/demo.db"]
        click.secho("Learning from the bundled mail", bold=True)
        for label in ("spam", "ham"):
            if subprocess.run([*command, "learn", label, MAIL / f"train-{label}.mbox"]).returncode:
                raise NbmilterError("the demo could not train")
        click.secho(f"\nSending unseen mail through the proxy on {LOOPBACK}:{port}", bold=True)
        sent = [
            (label, raw) for label in ("spam", "ham") for _, raw in messages([MAIL / f"unseen-{label}.mbox"])
        ]
        with _serving(command), smtplib.SMTP(LOOPBACK, port, "localhost", timeout=30) as client:
            for _, raw in sent:
                client.sendmail("sender@example.net", ["alice@example.org"], raw.replace(b"\n", b"\r\n"))
    right = 0
    for (label, _), delivered in zip(sent, arrived, strict=True):
        headers = message_from_bytes(delivered, policy=policy.default)
        right += ("X-Spam-Flag" in headers) == (label == "spam")
        click.echo(f"\nSent as {styled_verdict(label)}: {headers['Subject']}")
        for name, value in headers.items():
            if name.startswith("X-Spam"):
                click.echo(f"  {name}: {value}")
    click.secho(f"\nAll {len(arrived)} messages arrived, {right} of them tagged correctly.", bold=True)


def _free_port() -> int:
    with socket.create_server((LOOPBACK, 0)) as probe:
        return int(probe.getsockname()[1])


@contextmanager
def _mailbox() -> Iterator[tuple[int, list[bytes]]]:
    """Stands in for the mail server behind the proxy. Yields its port and what it has received."""
    from aiosmtpd.controller import Controller

    arrived: list[bytes] = []

    class Keep:
        async def handle_DATA(self, server: object, session: object, envelope: Any) -> str:
            arrived.append(envelope.content)
            return "250 OK"

    server = Controller(Keep(), LOOPBACK, _free_port(), server_hostname="localhost")
    server.start()
    try:
        yield server.port, arrived
    finally:
        server.stop()


@contextmanager
def _serving(command: list[str]) -> Iterator[None]:
    with subprocess.Popen([*command, "serve"], stderr=subprocess.PIPE, text=True) as daemon:
        try:
            if " is ready" not in (line := daemon.stderr.readline() if daemon.stderr else ""):
                raise NbmilterError(f"the proxy did not start: {line.strip()}")
            yield
        finally:
            daemon.terminate()
            daemon.communicate()
