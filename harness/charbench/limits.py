"""The limits on input. Input that exceeds one is rejected early, with an error that names the limit."""

MAX_DATA_BYTES = 128 * 2**20  # the text of all data files together, unpacked and decoded
MAX_FILES = 100_000
MAX_LINE_BYTES = 2**20
MAX_ITEMS = 10_000_000
MIN_ITEMS = 20  # to split, so that val and test each have two items, the minimum for a variance
MAX_ITEM_LENGTH = 4096
MAX_ALPHABET_SIZE = 30_000
MAX_MODEL_SIZE = 100_000_000  # parameters and buffers
MAX_CONTEXT = 4096
MAX_ROWS = 1000  # in one table
MAX_RUNS = 100_000  # in one command
MAX_SKIPPED_FRACTION = 0.05  # of the characters of the new data of `bench eval`
MAX_STUDIES = 100  # in one command: data sets times train fractions, or times the blocks of `bench eval`
