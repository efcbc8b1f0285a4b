"""The constants of tables.pxd, for Python."""
