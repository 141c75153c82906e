"""One small network that imitates a fitted ensemble."""
