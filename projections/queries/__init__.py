"""The queries that answer people's questions."""
