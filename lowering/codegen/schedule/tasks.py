"""A task: deferred work on large tensors, which can be tiled together with its neighbours."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property

from pir.lowering.codegen.llvm.affine import Position
from pir.lowering.codegen.tensors.accesses import Footprint
from pir.lowering.codegen.tensors.arena import Buffer
from pir.lowering.codegen.tensors.sizes import Size

#: Of all that is fused into one function. LLVM's time grows faster than a function's length.
MAX_FUSED_OPS = 512


class Task:
    """Loops whose outermost one, over `rows`, can be cut into blocks that run in any order."""

    rows: Size
    #: What a row is estimated to cost in cache, which sets the size of a block.
    row_bytes: int
    #: For run-time sizes: its innermost iterations, and once emitted the instructions for each.
    iterations: Size = 1
    work_per_iteration: float = 1
    #: A lower bound on the elementwise ops in its code.
    ops: int = 0
    #: A block with fewer rows would be inefficient.
    min_rows: int = 1
    #: If not 0, it is best given a block in strips of this many rows.
    strip_rows: int = 0
    #: Each block must start at a multiple of this many rows.
    row_alignment: int = 1
    #: It needs much stack memory, so it is outlined to hold that only while it runs.
    has_own_frame: bool = False
    #: The buffers that it reads or writes, and those that it writes.
    touched: dict[Buffer, None]
    written: dict[Buffer, None]

    def try_fuse(self, other: Task) -> bool:
        """Take over the work of a later task, if it can share all loops with this one."""
        return False

    def close(self, private: set[Buffer]) -> None:
        """Called once nothing more is added, with the buffers that no other code uses."""

    def stored(self) -> Iterable[Buffer]:
        """The buffers that it needs in memory."""
        return self.touched

    def footprints(self) -> Iterable[tuple[Buffer, Footprint | None]]:
        """None stands for anywhere in the buffer."""
        raise NotImplementedError

    @cached_property
    def footprints_in(self) -> dict[Buffer, list[Footprint | None]]:
        by_buffer = defaultdict(list)
        for buffer, footprint in self.footprints():
            by_buffer[buffer].append(footprint)
        return by_buffer

    def prepare(self, blocks: Size) -> None:
        """Called before all blocks."""

    def begin_strips(self, block: Position) -> None:
        """Called before a block that will be emitted in several parts."""

    def emit(self, start: Position, count: Size, block: Position) -> None:
        raise NotImplementedError

    def finish(self) -> None:
        """Called after all blocks."""
