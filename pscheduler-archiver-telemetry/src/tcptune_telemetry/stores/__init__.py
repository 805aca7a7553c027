"""One module for each kind of store. Each server's has `write(run, connection)`."""
