"""Work that runs outside the serving process."""
