"""Linear algebra. Matrices lie in the last two axes, and the axes before them are a batch."""

from pir.core.diagnostics.tracebacks import publish
from pir.dialects.pd_op.linalg.matrices import LinAlgError
from pir.frontend.array_api.linalg import decompositions, functions, norms, systems
from pir.frontend.array_api.linalg.decompositions import *
from pir.frontend.array_api.linalg.functions import *
from pir.frontend.array_api.linalg.norms import *
from pir.frontend.array_api.linalg.systems import *
from pir.frontend.array_api.manipulation import matrix_transpose
from pir.frontend.array_api.products import matmul, outer, tensordot, vecdot

__all__ = ["LinAlgError", "matmul", "matrix_transpose", "outer", "tensordot", "vecdot"]
__all__ += [name for part in (decompositions, functions, norms, systems) for name in part.__all__]

publish(globals())
