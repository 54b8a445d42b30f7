"""Undos that a person requests: the dry run, the confirmation, and waiting for the outcome."""
