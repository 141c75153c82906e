"""Everything that only a card can tell, in about ten minutes."""
