"""The history: each verdict, with enough of its message to explain it and to learn from it.

It is no part of the ledger or of its backups. Losing it loses nothing that has been learnt.
"""
