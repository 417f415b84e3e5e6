"""Selects and fits penalized curves and interactions."""
