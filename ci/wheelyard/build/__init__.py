"""From a checkout to checked wheels."""
