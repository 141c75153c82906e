"""The `mc3` command."""

from mc3_gpu._cli.entry_point import main

__all__ = ["main"]
