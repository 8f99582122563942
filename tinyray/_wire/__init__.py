"""How parts talk: framing, transports, messages and retried calls."""
