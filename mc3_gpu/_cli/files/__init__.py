"""Readers of table files, which return Arrow columns, whole or in batches of rows."""

from mc3_gpu._cli.files.formats import open_table
from mc3_gpu._cli.files.table import Hints, TableFile

__all__ = ["Hints", "TableFile", "open_table"]
