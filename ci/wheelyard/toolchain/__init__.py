"""Compilers, Pythons and torch, fetched into a shared cache."""
