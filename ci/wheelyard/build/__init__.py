"""Turns a snapshot of the source into checked wheels."""
