"""Erasing a person: what is removed from a record, and what is kept about it."""
