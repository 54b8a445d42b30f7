"""The rules for review: the verdicts that a person can give, and the corrections they send."""
