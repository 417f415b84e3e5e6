"""The rules that decide whether a new version may replace the live version automatically."""
