"""The tests, in folders that mirror the source.

`project/` tests the docs, examples and promises, `fuzzing/` holds the fuzzers, and `support/` all
that test modules share, since none may import another.
"""

import os

# Tests and fuzzers patch the code generator, which the disk cache cannot know.
# Child processes inherit this.
os.environ["PIR_CACHE_DIR"] = ""
