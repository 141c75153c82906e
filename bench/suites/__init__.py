"""One module or package for each suite of `python -m bench`."""
