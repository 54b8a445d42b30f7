"""Compares the versions that a fleet runs."""
