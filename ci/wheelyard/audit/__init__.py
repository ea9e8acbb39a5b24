"""Facts read from binaries, and rules over those facts."""
