"""The gate's topics: controls (freezes, limits, tokens, the catalog) and holds."""
