"""The elementwise ops that serve as array functions unchanged: each family's `__all__`."""

# ruff: noqa: F403
from pir.dialects.pd_op.elementwise.activation import *
from pir.dialects.pd_op.elementwise.arithmetic import *
from pir.dialects.pd_op.elementwise.logic import *
from pir.dialects.pd_op.elementwise.piecewise import *
from pir.dialects.pd_op.elementwise.rounding import *
from pir.dialects.pd_op.elementwise.transcendental import *
from pir.dialects.pd_op.elementwise.trigonometry import *
