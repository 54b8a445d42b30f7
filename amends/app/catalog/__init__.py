"""Drafting a catalog, checking it, and noticing when it changes."""
