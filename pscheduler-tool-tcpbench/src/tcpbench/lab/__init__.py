"""A wide-area network on one machine: two hosts in namespaces, joined by a delay line."""
