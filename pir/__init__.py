"""An SSA tensor IR that differentiates through loops and branches and runs them natively."""

from pir import debug
from pir.autodiff import append_backward
from pir.core.building.builder import Builder
from pir.core.building.value import Value
from pir.core.definition import OpDef
from pir.core.definition.composite import Composite
from pir.core.diagnostics.errors import Error
from pir.core.diagnostics.tracebacks import publish as _publish
from pir.core.ir.types import TensorType
from pir.core.program import Program
from pir.core.rewrite.pass_manager import PassManager
from pir.core.rewrite.passes import register_pass
from pir.dialects.pd_op.elementwise.base import Elementwise
from pir.display import explain, graph, profile, show
from pir.formats import *
from pir.formats import parse
from pir.frontend import library as _library
from pir.frontend import random
from pir.frontend.array_api import fft, linalg
from pir.frontend.array_api.creation import *
from pir.frontend.array_api.dtypes import *
from pir.frontend.array_api.elementwise import *
from pir.frontend.array_api.inspection import API_VERSION as __array_api_version__
from pir.frontend.array_api.inspection import NamespaceInfo as __array_namespace_info__
from pir.frontend.array_api.layers import *
from pir.frontend.array_api.manipulation import *
from pir.frontend.array_api.products import *
from pir.frontend.array_api.searching import *
from pir.frontend.array_api.sets import *
from pir.frontend.array_api.statistics import *
from pir.frontend.array_api.ufuncs import *
from pir.frontend.capture.control_flow import cond, fori_loop, while_loop
from pir.frontend.capture.tracing import trace
from pir.frontend.extending import define_op
from pir.frontend.jit import jit
from pir.frontend.runtime.loops import checkpoints
from pir.frontend.transformations.check_grads import check_grads
from pir.frontend.transformations.custom_jvp import custom_jvp
from pir.frontend.transformations.custom_root import custom_root
from pir.frontend.transformations.custom_vjp import custom_vjp
from pir.frontend.transformations.derivatives import grad, stop_gradient, value_and_grad
from pir.frontend.transformations.jacobians import hessian, jacfwd, jacobian, jacrev
from pir.frontend.transformations.linearisation import jvp, vjp
from pir.frontend.transformations.raveling import ravel_tree
from pir.frontend.transformations.vmap_and_scan import scan, vmap
from pir.frontend.trees import register_tree, tree_map
from pir.interpreter import InterpreterCore, Scope, compile, set_tape_limit
from pir.interpreter.native.threads import num_threads, set_num_threads
from pir.lowering.kernels.registry import register_kernel
from pir.lowering.kernels.selection import pd_op_to_kernel
from pir.lowering.memory.report import memory_report
from pir.lowering.places import CPUPlace, CUDAPlace

_publish(globals())
