"""The rules for incidents, which are confirmed bulk undos."""
