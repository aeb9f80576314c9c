import numpy as np

from tests.support.op_rows import FLOATS, INTEGERS, SHAPES, Case, Drawn, Row, binary

WORD = 2**32 - 1


def threefry_block(key, counter):
    """Threefry-2x32-20 on Python integers, round by round as it was published."""
    keys = [key >> 32 & WORD, key & WORD]
    keys.append(keys[0] ^ keys[1] ^ 0x1BD11BDA)
    x, y = (counter >> 32) + keys[0] & WORD, counter + keys[1] & WORD
    for turn in range(20):
        places = (13, 15, 26, 6, 17, 29, 16, 24)[turn % 8]
        x = x + y & WORD
        y = (y << places & WORD | y >> 32 - places) ^ x
        if turn % 4 == 3:
            group = turn // 4 + 1
            x, y = x + keys[group % 3] & WORD, y + keys[(group + 1) % 3] + group & WORD
    return x << 32 | y


def threefry(key, counter):
    blocks = np.frompyfunc(threefry_block, 2, 1)(
        np.asarray(key, object), np.asarray(counter, object)
    )
    return np.asarray(blocks, np.uint64).view(np.int64)


def fraction(bits, dtype):
    places = np.finfo(dtype).nmant + 1
    return (bits.view(np.uint64) >> 64 - places) / 2**places


def key_and_index(seed, counter, shape):
    return threefry(seed, counter), np.arange(np.prod(shape), dtype=int).reshape(shape)


def uniform(seed, counter, shape, dtype):
    return fraction(threefry(*key_and_index(seed, counter, shape)), dtype).astype(dtype)


def gaussian(seed, counter, shape, dtype):
    key, index = key_and_index(seed, counter, shape)
    bits, working = threefry(key, index), np.promote_types(dtype, "float32")
    turns = fraction(threefry(key, ~index) if dtype == "float64" else bits << 32, working)
    radius = np.sqrt(-2 * np.log1p(-fraction(bits, working)))
    return (radius * np.cos(2 * np.pi * turns)).astype(dtype)


DRAWS = [
    Case(Drawn((), -99, 99), (), shape=shape, dtype=dtype) for dtype in FLOATS for shape in SHAPES
]

ROWS = [
    binary("threefry", threefry, INTEGERS, left=(-99, 99)),
    Row("uniform", uniform, DRAWS, ("int64", "uint8")),
    Row("gaussian", gaussian, DRAWS, ("int64", "uint8")),
]
