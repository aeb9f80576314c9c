"""Where the repository and the tests' data are."""

from pathlib import Path

TESTS = Path(__file__).parents[1]
ROOT = TESTS.parent
RELEASED_FILES = TESTS / "support" / "released_files"
