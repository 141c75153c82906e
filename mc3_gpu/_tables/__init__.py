"""Converts the user's tables and labels to numbers, inferring what each column holds."""

from mc3_gpu._tables.encoder import TableEncoder
from mc3_gpu._tables.inputs import as_table, on_device
from mc3_gpu._tables.labels import decode_labels, encode_labels

__all__ = ["TableEncoder", "as_table", "decode_labels", "encode_labels", "on_device"]
