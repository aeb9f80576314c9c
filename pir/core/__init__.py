"""The IR itself. It knows no dialect: ops reach it through the registry."""

import time

#: When pir began to load. A file that has changed since is not the code that runs.
IMPORTED_AT = time.time()
