"""Reading a message and writing its headers. Pure: no I/O."""
