"""Support for the command line: flags, file transfer, terminal output and server startup."""
