"""The HTTP layer: middleware, uploads and routes."""
