"""The stored model, its migrations and its response classes."""
