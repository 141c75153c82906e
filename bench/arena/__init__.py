"""TabArena: our errors beside its published results."""
