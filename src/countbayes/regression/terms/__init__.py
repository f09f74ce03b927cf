"""Effects that share a normal prior whose spread is learned. A plain regression has none."""
