"""Turns settings and compatibility tables into cells, which are plain values."""
