"""Chooses which undo or proposal to start next."""
