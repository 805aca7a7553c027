"""Tests of the telemetry archiver. As a package, they can share servers and then stop them."""
