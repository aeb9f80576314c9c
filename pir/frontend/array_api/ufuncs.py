"""The elementwise ops that are array functions as they stand: each family's `__all__`."""

# ruff: noqa: F403
from pir.dialects.pd_op.activation import *
from pir.dialects.pd_op.arithmetic import *
from pir.dialects.pd_op.logic import *
from pir.dialects.pd_op.piecewise import *
from pir.dialects.pd_op.rounding import *
from pir.dialects.pd_op.transcendental import *
from pir.dialects.pd_op.trigonometry import *
