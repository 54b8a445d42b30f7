"""Use cases for freezes, limits, holds and proposals."""
