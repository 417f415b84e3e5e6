"""Tests, against real servers and independent implementations."""
