"""Reads the erasures topic, and removes what it lists from the log and the stores."""
