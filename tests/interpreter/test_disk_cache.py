"""The disk cache: a second process compiles nothing, and never runs code that is stale."""

import os
import shutil
import subprocess
import sys
from itertools import count
from unittest.mock import patch

import numpy as np
import pytest
import scipy.special
from numpy.testing import assert_allclose, assert_array_equal

import pir
from pir.dialects import pd_op
from pir.interpreter.cache.lru_cache import LruCache
from pir.interpreter.native import kernel
from pir.interpreter.native.target import Target
from tests.support.codegen_options import compiling_for, targets
from tests.support.paths import ROOT
from tests.support.subprocesses import PATIENCE, python, succeeds

X = np.linspace(1, 2, 100)
SCRIPT = """
import numpy as np, pir, scipy.special

def f(x, w, k):
    for _ in range(k):
        x = np.tanh(x @ w + np.arange(300.0) / 300)
    return x[k].sum()

x, w = np.ones((200, 300)), np.eye(300)
print(pir.jit(pir.grad(f))(x, w, 3).sum(), pir.jit(scipy.special.gammaln)(x + 3).sum())
print(pir.jit(lambda x: abs(np.fft.rfft(x)).sum())(x))
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("PIR_CACHE_DIR", str(tmp_path / "cache"))
    with patch("pir.frontend.jit._shared", LruCache(0)):  # so that only the disk remembers
        yield tmp_path / "cache"


def entries(folder):
    """A miss writes a new file, which has another inode."""
    return {path: path.stat().st_ino for path in folder.rglob("*") if path.is_file()}


def compiling_nothing():
    return patch.object(Target, "optimised", side_effect=AssertionError("it compiled"))


def generating_nothing():
    return patch.object(kernel, "generate", side_effect=AssertionError("it generated code"))


def smooth(x):
    return np.tanh(x * np.arange(100.0)).sum()


def check_smooth():
    assert_allclose(pir.jit(smooth)(X), smooth(X))


def test_a_second_process_finds_all_that_the_first_compiled(folder, tmp_path):
    (script := tmp_path / "script.py").write_text(SCRIPT)
    printed, written = succeeds(script, PYTHONHASHSEED="1"), entries(folder)
    assert written
    assert succeeds(script, PYTHONHASHSEED="2") == printed
    assert entries(folder) == written


def test_processes_may_fill_it_at_once(tmp_path):
    (script := tmp_path / "script.py").write_text(SCRIPT)
    with python(script) as first, python(script) as second:
        printed = {child.communicate(timeout=PATIENCE)[0] for child in (first, second)}
    assert printed == {succeeds(script, PIR_CACHE_DIR="")}


def test_the_command_line_uses_it(folder, tmp_path):
    pir.save(pir.trace(smooth, X), tmp_path / "a.mlir")
    np.save(tmp_path / "x.npy", X)
    command = "-m", "pir", "run", tmp_path / "a.mlir", f"x={tmp_path / 'x.npy'}"
    printed, written = succeeds(*command), entries(folder)
    assert written
    assert (succeeds(*command), entries(folder)) == (printed, written)


def test_a_hit_skips_the_code_generator_and_llvm():
    expected = pir.jit(smooth)(X)
    with generating_nothing(), compiling_nothing():
        assert pir.jit(smooth)(X) == expected
        assert list(pir.compile(pir.trace(smooth, X)).run({"x": X}).values()) == [expected]


def test_constants_shapes_and_dtypes_are_in_the_key():
    for constant in (0.0, -0.0, 2.0, X, -X):
        for x in (X, X.astype("float32"), X.reshape(1, 100)):
            program = pir.Program()
            with pir.Builder(program.block):
                pd_op.fetch(pd_op.data("x", x.shape, x.dtype) * constant, "y")
            assert pir.compile(program).run({"x": x})["y"].tobytes() == (x * constant).tobytes()


def test_the_processor_is_in_the_key(folder):
    for target in targets():
        before = entries(folder)
        with compiling_for(target):
            check_smooth()
        assert len(entries(folder)) >= len(before) + 2


def test_pirs_source_is_in_the_key_and_must_be_the_one_that_runs(folder, tmp_path):
    shutil.copytree(ROOT / "pir", tmp_path / "pir")
    source = tmp_path / "pir/lowering/codegen/llvm/vector.py"
    edit = f"p = Path({str(source)!r}); p.write_text(p.read_text().replace('\"fsub\"', '\"fadd\"'))"

    def difference(after_import=""):
        code = f"from pathlib import Path; import pir\n{after_import}\n"
        code += "print(pir.jit(pir.subtract)(5.0, 3.0))"
        return float(subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path))

    assert difference() == 2
    assert difference(edit) == 2  # as when pir is upgraded under a running notebook
    assert difference() == 8


def test_a_users_op_may_change_under_its_name():
    for factor in (2, 3):

        @pir.define_op("test.scaled")
        class Scaled(pir.Elementwise):
            def scalar(self, m, x, factor=factor):
                return x * factor

        assert_array_equal(pir.jit(Scaled)(X), X * factor)


def test_a_profile_counts_in_its_own_meters():
    for _ in range(2):
        assert {op.calls for op in pir.profile(smooth, X).ops} == {1}


def test_library_functions_are_found_again():
    for _ in range(2):
        assert_allclose(pir.jit(scipy.special.gammaln)(X + 2), scipy.special.gammaln(X + 2))


def test_an_error_names_the_current_line(folder):
    def first(x, k):
        return x[k] * 2

    def moved(x, k):
        return x[k] * 2

    assert pir.jit(first)(X, 0) == 2
    written, line = entries(folder), f"{__file__}:{moved.__code__.co_firstlineno + 1}"
    with compiling_nothing(), pytest.raises(IndexError, match=f"{line}: .*index 100 is out"):
        pir.jit(moved)(X, 100)
    assert entries(folder) == written


def counting_down(x, k):
    while k > 0:
        print(k)
        x, k = x + x[k], k - 1
    return x


def test_cached_code_calls_back_into_python(capsys):
    expected = pir.jit(counting_down)(X, 2)
    with compiling_nothing():
        assert_array_equal(pir.jit(counting_down)(X, 2), expected)
    assert capsys.readouterr().out.split() == ["2", "1"] * 2


def test_it_does_so_even_if_the_generator_never_gives_the_same_code_twice(capsys):
    generate, numbers = kernel.generate, count()

    def erratic(*arguments):
        code = generate(*arguments)
        code.llvm += f"\n; {next(numbers)}"
        return code

    with patch.object(kernel, "generate", erratic):
        assert_array_equal(pir.jit(counting_down)(X, 2), pir.jit(counting_down)(X, 2))
    assert capsys.readouterr().out.split() == ["2", "1"] * 2


def flipped(data):
    return data[:-99] + bytes([data[-99] ^ 1]) + data[-98:]


@pytest.mark.parametrize("damage", [lambda x: b"", lambda x: x[: len(x) // 2], flipped])
def test_a_damaged_entry_is_replaced(folder, damage):
    check_smooth()
    for path in entries(folder):
        path.write_bytes(damage(path.read_bytes()))
    check_smooth()
    with generating_nothing(), compiling_nothing():
        check_smooth()


def test_an_entry_under_another_name_is_a_miss(folder):
    pir.jit(np.sin)(X)
    sines = entries(folder)
    check_smooth()
    for path in entries(folder).keys() - sines:
        shutil.copy(max(sines, key=lambda x: b"@body" in x.read_bytes()), path)
    check_smooth()


def test_a_folder_that_cannot_be_made_costs_only_time(folder):
    folder.touch()
    check_smooth()


def test_a_full_disk_costs_only_time(folder, tmp_path):
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))\n"
    (script := tmp_path / "script.py").write_text(limit + SCRIPT)
    assert succeeds("-B", script) == succeeds("-B", script, PIR_CACHE_DIR="")
    assert not entries(folder)


def test_it_is_private_and_unused_once_others_may_write_to_it(folder):
    check_smooth()
    assert all(path.stat().st_mode & 0o077 == 0 for path in folder.rglob("*"))
    (folder / "code").chmod(0o777)
    with compiling_nothing(), pytest.raises(AssertionError, match="it compiled"):
        check_smooth()


def test_the_least_recently_used_entries_make_room(folder):
    (folder / "code").mkdir(0o700, parents=True)
    for digit in "0123456789abcdef":
        (folder / "code" / digit).mkdir()
        for name, seconds in (("old", 1), ("recent", 2)):
            (path := folder / "code" / digit / name).touch()
            os.truncate(path, 16 << 20)  # the subfolder is now full
            os.utime(path, (seconds, seconds))
    before = entries(folder)
    check_smooth()
    assert {path.name for path in before.keys() - entries(folder)} == {"old"}
    assert sum(path.stat().st_size for path in entries(folder)) <= 512 << 20


@pytest.mark.skipif(sys.platform != "linux", reason="other systems ignore XDG_CACHE_HOME")
def test_it_is_in_the_users_cache_folder_unless_it_is_turned_off(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setenv("PIR_CACHE_DIR", "")
    check_smooth()
    assert not entries(tmp_path)
    monkeypatch.delenv("PIR_CACHE_DIR")
    check_smooth()
    assert entries(tmp_path / "pir")
