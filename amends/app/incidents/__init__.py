"""Pausing, resuming, closing and reporting on incidents, and alerts about failed undos."""
