"""How good the filter is on given mail: replay, measures, the report, and the choice of settings."""
