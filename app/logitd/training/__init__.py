"""Trains and updates models from tables."""
