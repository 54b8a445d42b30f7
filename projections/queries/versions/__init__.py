"""The versions that agents run, and what their calls did."""
