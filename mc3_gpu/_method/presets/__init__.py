"""From `learners` and `tune` to the candidates of each level."""
