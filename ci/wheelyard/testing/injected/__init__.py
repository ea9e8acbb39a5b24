"""Runs in a cell's own Python, from 3.8 on."""
