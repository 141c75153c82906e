"""What is predicted: its encoding, its loss and its metrics."""
