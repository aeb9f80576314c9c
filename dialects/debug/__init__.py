"""Ops that observe a run. They give no results, and a program without them pays nothing."""

from pir.dialects.debug.finiteness import check_finite
from pir.dialects.debug.meters import start, stop, tally
from pir.dialects.debug.printing import print_, write
from pir.dialects.debug.probes import watch
from pir.dialects.debug.raising import raise_

__all__ = ["check_finite", "print_", "raise_", "start", "stop", "tally", "watch", "write"]
