"""The integer arithmetic of cutting lengths into blocks."""


def blocks_in(count: int, size: int) -> int:
    """How many blocks of `size` cover `count`."""
    return -(-count // size)


def rounded_up(count: int, step: int) -> int:
    return blocks_in(count, step) * step


def even_size(count: int, most: int) -> int:
    """The size of the fewest blocks of at most `most`, made as equal as can be."""
    return blocks_in(count, blocks_in(count, max(most, 1)))


def next_power_of_two(count: int) -> int:
    return 1 << max(count - 1, 0).bit_length()
