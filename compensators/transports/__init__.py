"""The two ways to call a user's compensator: over HTTP, or as a Python function."""
