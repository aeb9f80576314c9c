"""Helpers and data that the tests share. Shared fixtures are in `tests/conftest.py`."""

import pytest

pytest.register_assert_rewrite("tests.support.op_table")
