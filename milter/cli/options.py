"""Parameters that several commands take."""

import click

paths = click.argument("paths", nargs=-1, required=True, type=click.Path(readable=False), metavar="PATH...")
as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
recipient = click.option("--user", default="", metavar="ADDRESS", help="Give this user's personal verdict.")

ROW_NUMBER = click.IntRange(1, 2**63 - 1)  # a run's or a rule's, as large as the database can hold
