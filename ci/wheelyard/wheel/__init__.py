"""Reads and writes wheels, sdists and their metadata."""
