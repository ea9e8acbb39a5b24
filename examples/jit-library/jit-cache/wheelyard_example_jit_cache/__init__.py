"""The modules of wheelyard-example, compiled ahead of time."""
