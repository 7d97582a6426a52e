"""Setting a host up: reading its servers, planning the steps, applying them, and checking the result."""
