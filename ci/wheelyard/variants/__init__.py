"""Several builds of a module in one wheel, and the loader that picks among them."""
