"""Ops that observe a run. They give no results, and a program without them pays nothing."""

from pir.dialects.debug.finiteness import check_finite
from pir.dialects.debug.meters import start, stop, tally
from pir.dialects.debug.printing import print_
from pir.dialects.debug.probes import watch

__all__ = ["check_finite", "print_", "start", "stop", "tally", "watch"]
