"""Finds a package's version and its copies, without running any of the project's code."""
