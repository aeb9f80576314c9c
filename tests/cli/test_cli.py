"""The `pir` command, and the pass tests in `transforms/filecheck/` that it runs."""

import io
import re
import shlex
import subprocess
import sys
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from pir.cli import main
from tests.support.paths import ROOT, TESTS

FILECHECK = sorted(TESTS.glob("transforms/filecheck/*.mlir"))
TEXT = """\
%x = pd_op.data() {name = "x", shape = [-1], dtype = f32} : tensor<?xf32>
%w = builtin.parameter() {name = "w", value = dense<2.0> : tensor<f32>} : tensor<f32>
%0 = pd_op.multiply(%x, %w) : tensor<?xf32>
%1 = pd_op.multiply(%x, %w) : tensor<?xf32>
%2 = pd_op.add(%0, %1) : tensor<?xf32>
pd_op.fetch(%2) {name = "file"}
"""


@pytest.fixture
def pir(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("a.mlir").write_text(TEXT)
    np.save("x.npy", np.float32([1, 2]))
    np.savez("feeds.npz", x=np.float32([1, 2]))
    np.savez_compressed("nameless.npz", np.float32([1, 2]))

    def pir(line, status=0, stdin=""):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin.encode())))
        assert main(shlex.split(line)) == status
        return capsys.readouterr()

    return pir


def test_convert_and_show(pir):
    pir("convert a.mlir a.pir")
    pir("convert a.pir b.mlir")
    assert pir("show a.pir").out == pir("show a.mlir").out == Path("b.mlir").read_text()
    assert pir("convert a.pir -").out == Path("b.mlir").read_text()
    summary = " ".join(pir("show --summary a.pir").out.split())
    assert summary.startswith(
        "inputs x tensor<?xf32> outputs file tensor<?xf32> "
        "parameters: 1 numbers in 4 bytes w tensor<f32> ops: 6 pd_op.multiply 2"
    )


def test_opt_pipes(pir):
    first = pir("opt -p cse,dce --print-each --timing", stdin=TEXT)
    assert first.out.count("multiply") == 1
    assert re.search(r"// after cse.*// after dce.*ops before", first.err, re.DOTALL)
    assert pir("opt - -o b.pir", stdin=first.out).out == ""
    assert pir("show b.pir").out == first.out


@pytest.mark.parametrize(
    "feed",
    [
        "x=x.npy",
        "x.npy -o -",
        "feeds.npz",
        "x=feeds.npz",
        "nameless.npz",
        "--no-native x=[1,2]",
        pytest.param(f"x=[1.{'0' * 300},2]", id="longer than a path"),
    ],
)
def test_run_prints_results(pir, feed):
    assert pir(f"run a.mlir {feed}").out == "file: tensor<2xf32>\n[4. 8.]\n"


def test_run_saves_results(pir):
    pir("run a.mlir x.npy -o out.npz")
    pir("run a.mlir -o out.npy x.npy")
    with np.load("out.npz") as results:
        assert_array_equal(results["file"], [4, 8])
    assert_array_equal(np.load("out.npy"), [4, 8])


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("show absent.pir", "absent.pir: cannot be read"),
        ("show x.npy", "x.npy: this is neither a pir file"),
        ("show feeds.npz", "it has no manifest.json"),
        ("opt a.mlir -p dec", "there is no pass dec"),
        ("run a.mlir", "feed 'x' is missing"),
        ("run a.mlir x=a.mlir", "a.mlir: this is not a whole .npy"),
        ("run a.mlir x=[[1]]", "shape [1, 1] does not fit"),
        ("run a.mlir x.npy feeds.npz", "feed 'x' is given twice"),
        ("run a.mlir y=feeds.npz", "feeds.npz: it has no array 'y'"),
        ("run a.mlir x.npy --place tpu", "'tpu' is not a place"),
    ],
)
def test_errors_name_the_cause(pir, line, message):
    out, err = pir(line, status=1)
    assert not out and message in err


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("opt", "<stdin>:5:20: %7 is not defined above, in this block or one around it\n"),
        ("opt -p dec", "pir: there is no pass dec\n  hint: did you mean dce?\n"),
    ],
)
def test_a_process_ends_with_a_short_error(command, message):
    ended = subprocess.run(
        [sys.executable, "-m", "pir", *command.split()],
        input=TEXT.replace("%0, %1", "%0, %7"),
        cwd=ROOT,
        capture_output=True,
        text=True,
    )
    assert (ended.returncode, ended.stdout, ended.stderr) == (1, "", message)


@pytest.mark.parametrize("path", FILECHECK, ids=lambda path: path.stem)
def test_passes_with_filecheck(pir, path):
    text = path.read_text("utf-8")
    printed = pir(re.match(r"// RUN: pir (.*) %s \| filecheck %s", text)[1], stdin=text).out
    checked = subprocess.run(
        [sys.executable, "-m", "filecheck", path], input=printed, capture_output=True, text=True
    )
    assert checked.returncode == 0, checked.stdout + checked.stderr


def test_a_lack_of_memory_is_named(pir, monkeypatch):
    monkeypatch.setattr("pir.formats.files.load", Mock(side_effect=MemoryError))
    assert pir("show a.mlir", status=1).err == "pir: out of memory\n"


def test_a_wrong_output_is_refused_ahead_of_the_run(pir):
    Path("loud.mlir").write_text(TEXT + 'debug.print() {text = "ran"}')
    out, err = pir("run loud.mlir x.npy -o out.txt", status=1)
    assert not out and "out.txt: results are saved as .npz" in err
