"""The rules of undo. Start with `decisions`, `triage`, `order` and `attempts`."""
