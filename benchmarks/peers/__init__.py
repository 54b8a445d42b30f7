"""What amends is measured beside. Each program here runs as a process of its own."""
