"""Money, times and JSON, kept exact."""
