"""Puts several builds of a module in one wheel, with a loader that picks among them."""
