"""Adds nodes for work that waits, and drains those that are idle. It runs beside the GCS."""
