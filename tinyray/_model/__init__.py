"""Plain data that every part shares."""
