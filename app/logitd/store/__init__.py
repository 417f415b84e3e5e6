"""The models directory, which holds all persistent state."""
