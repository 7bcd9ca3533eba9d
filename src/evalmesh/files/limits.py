"""Sizes past which a file is refused."""

MAX_ROW_CHARACTERS = 64 * 2**20
MAX_LOADED_BYTES = 2**30  # For the formats that cannot be streamed: a JSON document, an unzipped workbook.
MAX_INFLATION = 200  # How many times its size a gzipped file may unpack to, once past `MAX_LOADED_BYTES`.
