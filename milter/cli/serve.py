"""`nbmilter serve`."""

import click

from milter.config import Sources


@click.command(epilog="Example: nbmilter --config /etc/nbmilter/config.toml serve --workers 2")
@click.option(
    "--workers",
    type=click.IntRange(1, 256),
    default=1,
    envvar="NBMILTER_WORKERS",
    show_default=True,
    metavar="N",
    help="Processes that share the listeners.",
)
@click.pass_obj
def serve(sources: Sources, workers: int) -> None:
    """Run every listener in the config.

    SIGHUP reloads the config. SIGTERM finishes the messages in hand, then stops.
    """
    from milter.servers.daemon.serve import serve as run_daemon

    run_daemon(sources, workers)
