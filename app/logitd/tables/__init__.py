"""Reading of tables: from the bytes of a file to typed columns."""
