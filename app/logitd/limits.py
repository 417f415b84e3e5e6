"""Fixed limits on input, each above the size of realistic tables. docs/tables.md lists them."""

MB = 1 << 20
TEXT_NUMBER_BYTES = 19  # of a typical probability and its separator
BINARY_NUMBER_BYTES = 8

MAX_HEADER_BYTES = 64 * 1024  # the request line and all headers
MAX_INLINE_BYTES = MB  # the serving process passes a larger body to a worker
MAX_INLINE_CELLS = 100_000
MAX_TENSOR_CELLS = 50_000_000
MAX_JSON_BYTES = 64 * MB
MAX_ROW_BYTES = 64 * MB
MAX_CELL_BYTES = MB
MAX_DECOMPRESSED_BYTES = 16_384 * MB
MAX_COMPRESSION_RATIO = 500  # tables compress by 3 to 50; only a repeated byte approaches gzip's maximum of 1,000
MAX_RESPONSE_RATIO = 200  # to the body's size; JSON for a narrow, compressed table is about 50 times its size
MIN_RESPONSE_LIMIT_BYTES = 256 * MB
MAX_RESPONSE_BYTES = 16_384 * MB
# JSON objects and sparse ARFF rows omit cells, so their table can be far larger than their text.
MAX_CELLS_PER_VALUE = 100
MAX_UNCHECKED_CELLS = 250_000  # a table up to this size may have any density
MIN_DECODED_TEXT_BYTES = 256 * MB  # of strings, which a binary file of any size may decode to
DECODER_BASE_BYTES = 256 * MB
DECODER_MEMORY_RATIO = 200  # a cell takes about 3 bytes in an xlsx file, and 100 to 500 while it is decoded
DECODER_BASE_SECONDS = 10
DECODER_SECONDS_PER_MB = 5
MAX_SHEET_ROWS = 1_048_575  # of xlsx output, below its header; this and the next two are Excel's limits
MAX_SHEET_COLUMNS = 16_384
MAX_SHEET_CELL_LENGTH = 32_767  # in UTF-16 code units
MAX_COLUMNS = 100_000
MAX_MAGNITUDE = 1e300  # of a number to train on; its inverse is the smallest range or weight
MAX_COUNT = 2**53  # in a stored model; far enough below 64 bits that updates can add to it
MAX_CLASSES = 1000
MAX_SEGMENTS = 200  # values of evaluate's option `by`
MAX_SEGMENT_CONFUSION_CELLS = 4_000_000  # in the confusion matrices of all segments
MAX_DISTINCT_VALUES = 200_000  # in one categorical column, before rare levels are pooled
MAX_LEVELS = 10_000  # in one categorical column, after rare levels are pooled
MAX_COEFFICIENTS = 2_000_000
MAX_HESSIAN_COEFFICIENTS = 5000  # for fits that need the full Hessian: unpenalized, or with Newton's method
MAX_BINS = 10  # for each feature of a scorecard
MAX_IMPUTED_COLUMNS = 500  # numeric columns imputed by missing=similar or missing=regression


def compute_max_decompressed_bytes(file_size: int) -> int:
    """Return the size that a gzip or zip file of `file_size` bytes may decompress to."""
    return min(max(file_size * MAX_COMPRESSION_RATIO, 64 * MB), MAX_DECOMPRESSED_BYTES)
