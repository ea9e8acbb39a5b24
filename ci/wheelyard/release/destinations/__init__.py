"""The places that take a release's files."""
