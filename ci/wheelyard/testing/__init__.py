"""Installs finished wheels as a user would, and runs the project's tests on them."""
