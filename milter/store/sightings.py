"""What IMAP scans have seen."""
