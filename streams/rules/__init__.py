"""Applies the domain's pure rules to the store. Applying a rule twice changes nothing."""
