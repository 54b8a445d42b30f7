"""Reads JSON and JSON Lines one record at a time."""
