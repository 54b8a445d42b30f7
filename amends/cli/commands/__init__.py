"""The commands, by subject. Each reads its options, calls a use case and prints a view."""
