"""Models that Paddle 3 has saved. docs/paddle.md says what is supported."""

from __future__ import annotations

from pathlib import Path

from pir.core.program import Program
from pir.formats.disk import file_error
from pir.formats.paddle import (
    document,
    image_rules,
    index_rules,
    layer_rules,
    list_rules,
    math_rules,
    pooling_rules,
    sampling_rules,
    shape_rules,
)
from pir.formats.paddle.rules import unsupported
from pir.formats.paddle.translation import translate
from pir.formats.paddle.weights import read_weights


def read(text: str, path: Path, weights: Path) -> Program:
    block = document.parse(text, path)
    if problems := unsupported(block):
        raise file_error(path, "pir does not support all that this model uses", *problems)
    return translate(block, read_weights(weights, document.stored_parameters(block)), path)
