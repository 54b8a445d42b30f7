"""Loads events into the log, from files and from HTTP requests."""
