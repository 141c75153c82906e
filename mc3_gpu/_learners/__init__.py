"""The learner interface, the catalogue, and one module or package for each engine."""
