"""Bases, terms and the model specification: how inputs become columns of the design matrix."""
