"""Judges facts. Nothing here opens a file of the wheel."""
