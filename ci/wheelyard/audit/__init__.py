"""Reads facts from binaries, and applies rules to those facts."""
