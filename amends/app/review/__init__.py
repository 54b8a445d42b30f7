"""The review queue, and people's verdicts on it."""
