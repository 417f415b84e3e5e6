"""The `html` export: a self-contained report for a model validator."""
