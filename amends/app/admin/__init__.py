"""Backups, rebuilds, audits and tokens."""
