"""Other programs' results in the shape of ours, with the verdict that their fewer fields support.

Such a result is only shown, never stored. It has one more key, `imported`:

tool      the program's name
counts    what its intervals count: bytes "written" by the sender, or "delivered"
total     the same for `throughput`
cpu       the share of a core that each of the `sender`'s and `receiver`'s threads used, if known
missing   sentences on what the file lacks
"""
