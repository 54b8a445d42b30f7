"""What a person may decide about an action that is in review."""
