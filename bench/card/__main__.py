"""`python -m bench.card` is the same as `python -m bench card`."""

import sys

from bench.runner import main

if __name__ == "__main__":
    sys.exit(main(["card", *sys.argv[1:]]))
