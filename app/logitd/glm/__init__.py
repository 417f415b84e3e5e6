"""Matrix blocks, families and penalties. The serving process imports these, so they use NumPy only."""
