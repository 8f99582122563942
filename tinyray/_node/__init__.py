"""Assembles a GCS, raylets and a client on a background thread."""
