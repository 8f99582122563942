"""Turning values into bytes, and the shared memory that holds the large ones."""
