"""Reads wheels and binaries into plain values. Nothing here judges them."""
