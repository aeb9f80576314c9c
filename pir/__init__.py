"""An SSA tensor IR that differentiates through loops and branches and runs them natively."""

from pir import debug
from pir.autodiff import append_backward
from pir.core.builder import Builder
from pir.core.definition import OpDef
from pir.core.errors import Error
from pir.core.expansion import Composite
from pir.core.pass_manager import PassManager
from pir.core.passes import register_pass
from pir.core.program import Program
from pir.core.tracebacks import publish as _publish
from pir.core.types import TensorType
from pir.core.value import Value
from pir.dialects.pd_op.elementwise import Elementwise
from pir.display import explain, graph, profile, show
from pir.formats import *
from pir.formats import parse
from pir.frontend import random
from pir.frontend.array_api import linalg
from pir.frontend.array_api.creation import *
from pir.frontend.array_api.dtypes import *
from pir.frontend.array_api.elementwise import *
from pir.frontend.array_api.layers import *
from pir.frontend.array_api.manipulation import *
from pir.frontend.array_api.products import *
from pir.frontend.array_api.searching import *
from pir.frontend.array_api.statistics import *
from pir.frontend.array_api.ufuncs import *
from pir.frontend.check_grads import check_grads
from pir.frontend.control_flow import cond, fori_loop, while_loop
from pir.frontend.custom_vjp import custom_vjp
from pir.frontend.derivatives import grad, stop_gradient, value_and_grad
from pir.frontend.extending import define_op
from pir.frontend.jit import jit
from pir.frontend.linearisation import hessian, jacobian, jvp, vjp
from pir.frontend.mapping import scan, vmap
from pir.frontend.tracing import trace
from pir.frontend.trees import tree_map
from pir.interpreter import InterpreterCore, Scope, compile, set_tape_limit
from pir.interpreter.threads import num_threads, set_num_threads
from pir.lowering.kernels import register_kernel
from pir.lowering.memory_report import memory_report
from pir.lowering.pd_op_to_kernel import pd_op_to_kernel
from pir.lowering.places import CPUPlace, CUDAPlace

_publish(globals())
