"""`console`."""

import sys

import click

from milter.config import Sources


@click.command(epilog="\b\nExamples:\n  nbmilter console\n  nbmilter console --link")
@click.option("--link", is_flag=True, help="Print a sign-in link, good once and for 15 minutes, and exit.")
@click.pass_obj
def console(sources: Sources, link: bool) -> None:
    """Serve the web console, to see and correct what it did."""
    from milter.console.address import base_url, sign_in_link

    settings = sources.load()
    if link:
        click.echo(sign_in_link(settings))
        return
    from milter.console.server import serve

    def on_ready() -> None:
        click.echo(f"The console is ready: {base_url(settings)}/", err=True)
        # A link must not end up in a log, which more people can read.
        how = sign_in_link(settings) if sys.stderr.isatty() else "`nbmilter console --link`"
        click.echo(f"Sign in with {how}", err=True)

    serve(settings, on_ready)
