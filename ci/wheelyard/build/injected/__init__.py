"""Scripts that run in a cell's own Python, where wheelyard is not installed."""
