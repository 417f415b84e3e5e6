"""Learns the bins of a scorecard, and counts their rows."""
