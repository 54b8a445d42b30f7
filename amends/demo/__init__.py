"""A small shop with real state, for `amends demo`."""
