"""Parameters that several commands take."""

import click

paths = click.argument("paths", nargs=-1, required=True, type=click.Path(readable=False), metavar="PATH...")
as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
recipient = click.option("--user", default="", metavar="ADDRESS", help="Give this user's personal verdict.")
