"""Reads this host's settings and hardware, without privileges, subprocesses or packets."""
