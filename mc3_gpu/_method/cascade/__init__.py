"""The cascade: the loop over levels, the selection of members, and the combiners."""
