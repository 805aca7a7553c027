"""The tcpbench command: one module for each subcommand."""
