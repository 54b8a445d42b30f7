"""Drafts a catalog, checks it, and reloads it when it changes."""
