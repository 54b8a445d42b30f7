"""Delivers events to a server or a log, and keeps them on disk during an outage."""
