"""Interfaces that Ray keeps under `ray.experimental`."""
