"""How much one filter may ask. Together these keep all of its arithmetic inside PostgreSQL's ranges."""

MAX_LENGTH = 8192
MAX_NODES = 1000
MAX_DEPTH = 32
MAX_DIGITS = 38  # on each side of the decimal point
MAX_DURATION_DAYS = 36525
MAX_COLLECTION_TESTS = 16
MAX_PATTERNS = 16  # PostgreSQL keeps 32 compiled; with more it would compile each again for every row
MAX_PATTERN_SIZE = 255
MAX_ORDER_KEYS = 8
MAX_SEARCH_SECONDS = 10
