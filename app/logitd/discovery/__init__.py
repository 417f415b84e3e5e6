"""Infers the schema of a training table."""
