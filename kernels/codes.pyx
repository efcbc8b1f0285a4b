"""The constants of codes.pxd, for Python."""
