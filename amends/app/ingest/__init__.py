"""Takes events in from files and from HTTP requests."""
