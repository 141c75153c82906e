"""`python -m mc3_gpu` is the `mc3` command."""

import sys

from mc3_gpu._cli import main

if __name__ == "__main__":
    sys.exit(main())
