"""The source of a build: its files, its repository and its version."""
