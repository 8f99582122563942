"""The Ray engine: tinyray's public API, carried out by real Ray."""
