"""One recurrent layer, in one direction."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from pir.core.building.value import Tensor
from pir.core.definition import unpack
from pir.core.definition.composite import Composite
from pir.core.diagnostics.errors import Error
from pir.dialects.pd_op.control.loops import count_up
from pir.dialects.pd_op.elementwise.activation import relu
from pir.dialects.pd_op.elementwise.logic import where
from pir.dialects.pd_op.elementwise.transcendental import sigmoid
from pir.dialects.pd_op.elementwise.trigonometry import tanh
from pir.dialects.pd_op.indexing.read_write import index_put
from pir.dialects.pd_op.shape.dynamic_shapes import expand_to, full_with_tensor, reshape_to, size_of

# A cell takes each gate's terms from the input and from the hidden state, then the state.


def _lstm(x_terms: Tensor, h_terms: Tensor, hidden: Tensor, memory: Tensor) -> list[Tensor]:
    i, f, g, o = (x_terms[:, k] + h_terms[:, k] for k in range(4))
    memory = sigmoid(f) * memory + sigmoid(i) * tanh(g)
    return [sigmoid(o) * tanh(memory), memory]


def _gru(x_terms: Tensor, h_terms: Tensor, hidden: Tensor) -> list[Tensor]:
    reset, update = (sigmoid(x_terms[:, k] + h_terms[:, k]) for k in range(2))
    candidate = tanh(x_terms[:, 2] + reset * h_terms[:, 2])
    return [(hidden - candidate) * update + candidate]


def _plain(activation: Callable[[Tensor], Tensor]) -> Callable[..., list[Tensor]]:
    return lambda x_terms, h_terms, hidden: [activation(x_terms[:, 0] + h_terms[:, 0])]


# Each cell, with its numbers of gates and of states.
_CELLS: dict[str, tuple[Callable[..., list[Tensor]], int, int]] = {
    "LSTM": (_lstm, 4, 2),
    "GRU": (_gru, 3, 1),
    "RNN_TANH": (_plain(tanh), 1, 1),
    "RNN_RELU": (_plain(relu), 1, 1),
}


class Rnn(Composite):
    """Runs an "LSTM", "GRU", "RNN_TANH" or "RNN_RELU" cell along `x`, `[time, batch, feature]`.

    The weights are `[gates * hidden, ...]`. `state` is the hidden state, for an LSTM then its
    memory, and at the end may hold the integer length of each sequence. Gives the hidden states
    of all steps, which are zero past a sequence's length, and then the last state.
    """

    def __call__(self, *operands: Tensor, mode: str = "LSTM", reverse: bool = False) -> Tensor:
        return unpack(self.build(*operands, mode=mode, reverse=bool(reverse)))

    def expand(
        self,
        x: Tensor,
        w_ih: Tensor,
        w_hh: Tensor,
        b_ih: Tensor,
        b_hh: Tensor,
        *state: Tensor,
        mode: str,
        reverse: bool,
    ) -> Any:
        if mode not in _CELLS:
            raise Error(f"there is no mode {mode!r}", hint=f"use one of {', '.join(_CELLS)}")
        cell, gates, states = _CELLS[mode]
        lengths = state[states:]
        if len(state) < states or [n.dtype.kind for n in lengths] not in ([], ["i"]) or x.ndim != 3:
            raise Error(f"it takes a sequence of rank 3, {states} states and perhaps the lengths")
        steps, batch, width = size_of(x, 0), size_of(x, 1), size_of(w_hh, -1)
        x_terms = reshape_to(x @ w_ih.T + b_ih, [steps, batch, gates, width])

        def step(i: Tensor, out: Tensor, *old: Tensor) -> list[Tensor]:
            time = steps - 1 - i if reverse else i
            h_terms = reshape_to(old[0] @ w_hh.T + b_hh, [batch, gates, width])
            new = cell(x_terms[time], h_terms, *old)
            y = new[0]
            if lengths:
                is_live = np.less(time, lengths[0][:, None])
                y, new = where(is_live, y, 0), [where(is_live, *xs) for xs in zip(new, old)]
            return [index_put(out, time, y), *new]

        out = full_with_tensor([steps, batch, width], 0, x.dtype)
        return count_up(steps, step, [out, *(expand_to(s, [batch, width]) for s in state[:states])])


rnn = Rnn("pd_op.rnn")
