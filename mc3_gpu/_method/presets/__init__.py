"""Turns the parameters `learners` and `tune` into the candidates of each level."""
