"""Carries out undos. This is the only role that needs providers' credentials."""
