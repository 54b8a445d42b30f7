"""The rules for proposals: actions that amends runs later on an agent's behalf."""
