"""Learning from IMAP folders, and sorting an inbox."""
