"""Derived columns: ratios, differences and target encodings, fitted within each fold."""
