"""Reads tool calls from the message histories of model APIs."""
