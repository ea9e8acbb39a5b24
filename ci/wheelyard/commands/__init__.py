"""Commands that only print, or wire other parts together."""
