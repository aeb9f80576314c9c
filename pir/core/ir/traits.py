"""Facts about an op that passes rely on, so that they need not know the op by name."""

from enum import Enum, auto


class Trait(Enum):
    """An op lists its own in `traits`, and also has those of its family."""

    #: Ends a region.
    TERMINATOR = auto()
    #: Each element of the result depends on the same element of each (broadcast) operand.
    ELEMENTWISE = auto()
    #: The result only rearranges operand 0, and may share its memory.
    VIEW = auto()
    #: The result is operand 0 with a part changed. `kernel` then takes `inplace`.
    UPDATE = auto()
    #: Other processes run it too, and derivatives pass through it to and from theirs.
    COLLECTIVE = auto()
    #: Running it may raise an error. Where that depends on the operands, override `can_raise`.
    CAN_RAISE = auto()
    #: Calling it builds simpler ops if shapes are static, so `rebuild` calls it again.
    SPECIALISES = auto()
    #: Takes complex operands. One that is `LINEAR` or a ufunc need not say so.
    COMPLEX = auto()
    #: Is linear with real coefficients, so it treats real and imaginary parts alike.
    LINEAR = auto()

    #: Costs less to compute again than to save for a backward loop.
    CHEAP = auto()
    #: The ops of `vjp` go straight into the program, instead of one `<name>_grad`.
    INLINE_GRADIENT = auto()
    #: With an inline gradient: `vjp` gets None, not zeros, for a result that the loss ignores.
    OPTIONAL_GRADIENTS = auto()
    #: Each element of a result is a sum of elements of the operands, so `vjp` works on masks too.
    MOVES_ELEMENTS = auto()
    #: Ignores some elements of its operands: those it does not move, or else as `picked` says.
    SELECTS = auto()
    #: A reduction whose `vjp` maps a zero gradient to zero, even where the operand holds NaN.
    KEEPS_ZEROS = auto()

    #: `native` gives a formula for any element, which the op's user can evaluate in its own loop.
    FUSABLE = auto()
    #: `native` fills a `g.output()` of any strides, so the result's users can choose its layout.
    ANY_LAYOUT = auto()
    #: `native` calls a library of the host's, which a GPU cannot.
    CALLS_LIBRARY = auto()
    #: May read an element of an operand many times, so operands are stored, not fused into it.
    REREADS_OPERANDS = auto()

    __hash__ = object.__hash__  # Enum's own is written in Python, and passes ask for every op
