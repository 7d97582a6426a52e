"""From mail in files or IMAP folders to the ledger, and from the ledger to the model."""
