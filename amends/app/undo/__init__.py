"""A person's bulk undo, from the dry run to the outcome."""
