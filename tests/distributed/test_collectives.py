"""Collectives: in real MPI jobs on this machine, and under passes."""

import re
import sysconfig
from pathlib import Path

import pytest

import pir
from pir.core.ir.traits import Trait
from pir.dialects import pd_op
from tests.support.paths import ROOT
from tests.support.program_building import build, computing_ops
from tests.support.subprocesses import finished, succeeds

MPIEXEC = Path(sysconfig.get_path("scripts"), "mpiexec")
SHARED_MEMORY = {"MPIR_CVAR_CH4_NETMOD": "ucx", "UCX_TLS": "self,sm"}
TWO_RANKS = {
    "launcher": [MPIEXEC, "-hosts", "127.0.0.1", "-iface", "lo", "-n", "2"],
    **SHARED_MEMORY,
}


def test_values_and_derivatives_on_two_ranks():
    output = succeeds(Path(__file__).with_name("mpi_job.py"), **TWO_RANKS)
    assert len(re.findall(r"rank [01] of 2 passed 8 checks", output)) == 2


def test_data_parallel_training_matches_one_process():
    example = ROOT / "examples" / "data_parallel.py"
    outputs = succeeds(example, **SHARED_MEMORY), succeeds(example, **TWO_RANKS)
    one, two = ([float(x) for x in re.findall(r"\d[\d.e+-]*", output)] for output in outputs)
    assert (one[0], two[0]) == (1, 2)
    assert two[1] < 1e-14
    assert two[2:] == one[2:]
    assert two[3] < two[2] / 50


STALL_THE_LAUNCHER = (
    "import os; os.system(f'kill -STOP {(p := os.getppid())}; (sleep 1; kill -CONT {p})&')"
)


@pytest.mark.parametrize(
    ("rank_1_does", "message"),
    [
        (f"{STALL_THE_LAUNCHER}; open('no such data')", "FileNotFoundError"),
        ("raise SystemExit", "rank 1 is at the end of its program"),
        ("from mpi4py import MPI; MPI.Finalize()", "rank 1 is at the end of its program"),
    ],
)
def test_one_rank_ends_the_job(rank_1_does, message):
    code = f"from pir.distributed import *\nif rank == 1: {rank_1_does}\nall_reduce(1.0)"
    status, output = finished("-c", code, **TWO_RANKS)
    assert status != 0
    assert message in output


@pytest.mark.parametrize("start", ["", "from mpi4py import MPI"])
def test_a_rank_that_fails_before_it_joins_ends_the_job(start):
    code = f"""import os\n{start}
if os.environ["PMI_RANK"] == "1": open("no such data")
import pir.distributed"""
    status, output = finished("-c", code, PIR_JOIN_SECONDS="1", **TWO_RANKS)
    assert status != 0
    assert re.search("(?s)Timeout.*wait_for_every_rank", output)


def test_one_rank_may_finalize_by_itself():
    code = """import atexit; from mpi4py import MPI
if MPI.COMM_WORLD.rank: atexit.register(MPI.Finalize)
import pir.distributed"""
    succeeds("-c", code, **TWO_RANKS)


def test_without_mpi4py():
    code = "import sys; sys.modules['mpi4py'] = None; import pir.distributed"
    assert 'install the extra "mpi"' in finished("-c", code)[1]


def test_no_pass_removes_merges_or_moves_a_collective():
    def f(x):
        pd_op.all_gather(x, 2)
        constant = pd_op.broadcast(pd_op.full((), 1.0, "float64"))
        twice = pd_op.all_reduce(x) + pd_op.all_reduce(x)
        pir.fori_loop(0, x[0].astype("int64"), lambda i, y: (pd_op.reduce(x),), (x,))
        return twice * constant

    program = build(f, [3])
    pir.PassManager("simplify,simplify{final=true}").run(program)
    in_order = ["all_gather", "broadcast", "all_reduce", "all_reduce", "while", "reduce"]
    assert [name for name in computing_ops(program) if name in in_order] == in_order
    for native in (False, True):
        kernels = str(pir.compile(program, native=native).kernel_program())
        assert re.findall(rf"pd_op\.({'|'.join(in_order)})\b", kernels) == in_order


def test_forward_mode_adds_one_collective():
    program = build(lambda x, t: pir.jvp(pd_op.broadcast, (x,), (t,)), [3], [3])
    assert [op.name for op in program.walk() if op.has(Trait.COLLECTIVE)] == ["pd_op.broadcast"] * 2


def test_tags_hold_the_path_of_the_leaf_and_survive_as_text():
    def f(x):
        slope = pir.grad(lambda x: pd_op.broadcast(x, tag=".first").sum())
        return pir.tree_map(slope, {"w": [x]})["w"][0] + pd_op.all_reduce(x)

    program = pir.parse(str(build(f, [3])))
    tags = [op.attrs.get("tag") for op in program.walk() if op.has(Trait.COLLECTIVE)]
    assert tags == ["['w'][0].first", "['w'][0].first.grad", None]


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda x: pd_op.all_reduce(x > 0), "booleans"),
        (lambda x: pd_op.broadcast(x, -1), "root must be"),
        (lambda x: pd_op.all_gather(x, 0), "ranks must be"),
        (lambda x: pd_op.reduce_scatter(x, 2), "a row for each"),
    ],
)
def test_mistakes(mistake, message):
    with pytest.raises(pir.Error, match=message):
        build(mistake, [3])
