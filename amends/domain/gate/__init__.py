"""The rules that a write must pass before it runs: freezes, limits and approvals."""
