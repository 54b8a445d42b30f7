"""Proving that the log has only grown: leaves, their Merkle tree, and signed checkpoints."""
