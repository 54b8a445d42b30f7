"""Keeps secrets out of everything that amends stores."""
