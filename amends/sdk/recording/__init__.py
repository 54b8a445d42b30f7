"""Turns an agent's tool calls into actions. This runs on the agent's own threads."""
