"""Converts JSON rows and tables to a model's numeric inputs."""
