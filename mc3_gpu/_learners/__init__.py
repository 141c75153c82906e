"""The base learners: their interface, their catalogue, and a module or package per engine."""
