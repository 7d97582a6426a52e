"""The database: the ledger of labelled mail, and the model that is computed from it."""
