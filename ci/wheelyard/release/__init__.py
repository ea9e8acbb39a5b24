"""From a version number to files that users can install."""
