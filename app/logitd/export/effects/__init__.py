"""The curve of an effect, with its band and the training distribution of its features."""
