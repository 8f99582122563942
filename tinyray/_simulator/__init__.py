"""Runs the real GCS, raylets and clients on a virtual clock, with a simulated network and processes."""
