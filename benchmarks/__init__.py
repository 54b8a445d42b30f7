"""Speed and memory, measured side by side. `make bench` runs them all."""
