"""Tables as users have them: reading files, and turning columns and labels into numbers."""

from mc3_gpu._tables.encoder import TableEncoder
from mc3_gpu._tables.inputs import as_table, on_device
from mc3_gpu._tables.labels import decode_labels, encode_labels

__all__ = ["TableEncoder", "as_table", "decode_labels", "encode_labels", "on_device"]
