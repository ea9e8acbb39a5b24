"""Wheel archives and their metadata."""
