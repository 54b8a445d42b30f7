"""Reads ledger rows from CSV."""
