"""Recording a user's function for a derivative."""

from __future__ import annotations

from pir.autodiff.pullback import Recording
from pir.batching.loop_vectorisation import vectorise_loops
from pir.core.building.builder import state


class VectorisedRecording(Recording):
    """Independent loops become ops on whole arrays, whose derivatives need no tape."""

    def finish(self) -> None:
        if state.may_speculate:  # or else each iteration is to be watched
            vectorise_loops(self.ops)
