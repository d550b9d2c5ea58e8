"""How much a file may ask of us. Each limit is well above what real models need."""

import zipfile

PROGRAM_BYTES = 2**31 - 1  # the most that protobuf can write
BLOCK_NESTING = 64
BLOCK_RUNS = 1_000_000  # blocks, each counted once for every way that ops lead to it

COMPANION_BYTES = 4 * 2**20  # a file of labels or of preprocessing
IMAGE_PIXELS = 80_000_000
PIR_BYTES = 256 * 2**20  # of JSON, and again of the program that it becomes
PIR_ITEMS = 20_000_000  # commas and opening brackets, each of which costs an object to parse

RANK = 32
LOD_LEVELS = 32

FOLDER_DEPTH = 4  # how far below the given folder a model is looked for
FOLDERS_SEARCHED = 1_000
PATH_DEPTH = 64
PATH_BYTES = 4096

ARCHIVE_MEMBERS = 100_000
ARCHIVE_FREE_BYTES = 256 * 2**20  # any archive may expand this far: zeros compress 1,000 times
ARCHIVE_EXPANSION = 100  # and beyond that, to this many times its own size
ARCHIVE_HEADER_BYTES = 2**20
# For other methods, zipfile decompresses without bound before it checks the size.
ZIP_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
NPZ_EXPANSION = 1_100  # deflate reaches 1,032 on masks and one-hot data, and can do no better

PICKLE_OPCODES = 2_000_000  # an array takes about 20
PICKLE_EXPANSION = 4  # Paddle's pickles hold each array once; we count it up to three times
STATE_NESTING = 32
STATE_NAME_BYTES = 2**26  # all the names of a state together, at 64 bytes extra for each
