"""The tcpbench tool: drives the engine and reads the host."""
