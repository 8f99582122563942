"""The `tinyray` command. Only it imports click."""
