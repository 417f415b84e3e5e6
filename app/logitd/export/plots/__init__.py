"""A model's plots, as SVG."""
