"""pir's own files, pickles and copies."""

import copy
import json
import pickle
import signal
import subprocess
import sys
import zipfile

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import pir
from pir.core.definition import OpDef
from pir.core.ir.types import DTYPES
from pir.dialects import builtin, cf, pd_op
from tests.support.paths import RELEASED_FILES, ROOT

FEED = {"x": np.linspace(-1, 1, 10).reshape(2, 5), "n": 3}
WEIGHTS = np.arange(25).reshape(5, 5) / 25 - 0.5


def recurrence():
    """A loop with its backward pass. support/released_files/version_?.* hold this program."""
    program = pir.Program()
    with pir.Builder(program.block):
        x, n = pd_op.data("x", [-1, 5], "float64"), pd_op.data("n", [], "int64")
        w = builtin.parameter("权重", WEIGHTS)
        loop = pd_op.while_(n > 0, [n, x])
        with pir.Builder(loop.body):
            left, state = loop.args
            cf.yield_([left > 1, left - 1, pd_op.tanh(state @ w)])
        pd_op.fetch(loss := loop.results[1][:, 1:].sum(), "loss")
        pd_op.fetch(pir.append_backward(loss)[w], "slope")
    return program


def check_recurrence(results):
    def loss(w):
        return np.tanh(np.tanh(np.tanh(FEED["x"] @ w) @ w) @ w)[:, 1:].sum()

    steps = np.eye(25).reshape(25, 5, 5) * 1e-6
    slope = [(loss(WEIGHTS + step) - loss(WEIGHTS - step)) / 2e-6 for step in steps]
    assert_allclose(results["loss"], loss(WEIGHTS))
    assert_allclose(results["slope"].ravel(), slope, atol=1e-8)


@pytest.fixture
def path(tmp_path):
    pir.save(recurrence(), tmp_path / "model.pir")
    return tmp_path / "model.pir"


def rewrite(path, name, change, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(path) as archive:
        members = {entry: archive.read(entry) for entry in archive.namelist()}
    members[name] = change(members[name])
    with zipfile.ZipFile(path, "w", compression) as archive:
        for entry, contents in members.items():
            if contents is not None:
                archive.writestr(entry, contents)


@pytest.mark.parametrize("name", ["model.pir", "model.mlir", "model"])
def test_a_program_comes_back_with_its_backward_pass(tmp_path, name):
    program = recurrence()
    pir.save(program, tmp_path / name)
    loaded = pir.load(str(tmp_path / name))
    assert str(loaded) == str(program)
    check_recurrence(pir.compile(loaded).run(FEED))


def test_arrays_keep_every_bit(tmp_path):
    program, rng, arrays = pir.Program(), np.random.default_rng(0), {}
    with pir.Builder(program.block):
        for dtype in DTYPES:
            for shape in [(), (0, 2), (3,), (40, 50)]:
                bits = rng.integers(0, 2 if dtype.kind == "b" else 256, 32000, np.uint8)
                arrays[name := f"{dtype}{shape}"] = np.ndarray(shape, dtype, bits).T
                builtin.parameter(name, arrays[name])
    pir.save(program, tmp_path / "a.pir")
    for name, value in pir.load(tmp_path / "a.pir").parameters.items():
        assert value.op.attrs["value"].tobytes() == arrays[name].tobytes()
        assert (value.shape, value.dtype) == (arrays[name].shape, arrays[name].dtype)


def test_saving_again_gives_the_same_bytes(path):
    before = path.read_bytes()
    pir.save(pir.load(path), path)
    assert path.read_bytes() == before


def test_a_scope_supplies_trained_parameters(path):
    program = pir.load(path)
    pir.save(program, path, pir.Scope({"权重": WEIGHTS * 2}))
    assert_array_equal(pir.compile(pir.load(path)).scope["权重"], WEIGHTS * 2)
    assert_array_equal(pir.compile(program).scope["权重"], WEIGHTS)
    with pytest.raises(pir.Error, match="holds a tensor<5xf64> for '权重'"):
        pir.save(program, path, {"权重": WEIGHTS[0]})


@pytest.mark.parametrize(
    ("member", "old", "new", "message"),
    [
        ("manifest.json", b'"version": 2', b'"version": 3', "format version 3 is newer"),
        (
            "manifest.json",
            b'tanh": 1',
            b'tanh": 99',
            r"mlir:\d+:5: pd_op.tanh: version 99 .* newer",
        ),
        ("manifest.json", b"pd_op.tanh", b"other", "gives no version"),
        ("manifest.json", b'"pir"', b'"jar"', "not that of a pir file"),
        ("program.mlir", b"> : tensor<5x5x", b"> : tensor<50000x500000x", "does not hold a"),
        ("program.mlir", b"<blob0>", b"<blob7>", "has no blob7.npy"),
        ("program.mlir", b"pd_op.tanh(", b"pd_op.tnah(", "no op pd_op.tnah"),
        ("blob0.npy", WEIGHTS[-1].tobytes(), b"", "160 bytes of data, not 200"),
        ("blob0.npy", b"'<f8'", b"'|O' ", "dtype object is not supported"),
    ],
)
def test_what_is_wrong_with_a_file_is_named(path, member, old, new, message):
    rewrite(path, member, lambda contents: contents.replace(old, new))
    with pytest.raises(pir.Error, match=message):
        pir.load(path)


def test_a_file_that_was_zipped_again_opens(path):
    rewrite(path, "program.mlir", lambda text: text.replace(b"\n", b"\r\n"), zipfile.ZIP_DEFLATED)
    assert str(pir.load(path)) == str(recurrence())


def test_a_damaged_file_is_never_read_as_another_program(path):
    whole, text, rng = path.read_bytes(), str(recurrence()), np.random.default_rng(0)
    for position in [*rng.integers(0, len(whole), 30), *range(len(whole) - 200, len(whole), 7)]:
        flipped = bytearray(whole)
        flipped[position] ^= 1 << rng.integers(8)
        path.write_bytes(whole[:position])
        with pytest.raises(pir.Error):
            pir.load(path)
        path.write_bytes(flipped)
        try:
            assert str(pir.load(path)) == text
        except pir.Error as error:
            assert str(error).startswith(str(path))


@pytest.mark.parametrize("name", ["version_1.pir", "version_1.mlir", "version_2.pir"])
def test_a_file_of_each_version_opens(name):
    check_recurrence(pir.compile(pir.load(RELEASED_FILES / name)).run(FEED))


def test_a_gradient_of_version_1_still_leaves_elements_out(tmp_path):
    """The gradient of `where(x > 0, softmax(log(x)[:, None] * [1, 2])[:, 0], 0).sum()`.

    It has no masks, and keeps its meaning when it is saved again.
    """
    pir.save(old := pir.load(RELEASED_FILES / "version_1_masked.pir"), tmp_path / "again.pir")
    for program in (old, pir.load(tmp_path / "again.pir")):
        (slope,) = pir.compile(program).run({"x": np.array([1.0, 0.0, -1.0])}).values()
        assert_allclose(slope, [-0.25, 0, 0])


def test_the_ops_in_a_file_of_version_1_mean_what_they_meant():
    """A convolutional network with its backward pass. The .npz has a feed and its results."""
    core = pir.compile(pir.load(RELEASED_FILES / "version_1_classifier.pir"), native=False)
    with np.load(RELEASED_FILES / "version_1_classifier.npz") as expected:
        results = core.run({"x": expected["x"]})
        assert {"x", *results} == set(expected)
        for name, array in results.items():
            assert_allclose(array, expected[name], 1e-4, 1e-6, strict=True)


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8-sig", "\r"), ("utf-16", "\r\n")])
def test_text_reads_as_other_systems_save_it(tmp_path, encoding, newline):
    text = str(recurrence())
    (tmp_path / "a.mlir").write_text(text.replace("  ", "\t"), encoding, newline=newline)
    assert str(pir.load(tmp_path / "a.mlir")) == text


def test_an_old_op_is_migrated(tmp_path):
    class Shift(OpDef):
        def infer(self, x, *, tenths):
            return x

        def vjp(self, grad, **attrs):
            return grad

    program = pir.Program()
    with pir.Builder(program.block):
        pir.append_backward(Shift("saved.shift")(pd_op.data("x", []), tenths=5))
    pir.save(program, tmp_path / "a.pir")

    class NewShift(Shift):
        version = 2

        def infer(self, x, *, amount):
            return x

    NewShift("saved.shift")
    with pytest.raises(pir.Error, match="version 1 of this op cannot be converted"):
        pir.load(tmp_path / "a.pir")
    NewShift.migrate = lambda self, attrs, version: {"amount": attrs["tenths"] / 10}
    loaded = pir.load(tmp_path / "a.pir")
    assert [op.attrs["amount"] for op in loaded.walk() if "shift" in op.name] == [0.5, 0.5]
    pir.save(loaded, tmp_path / "a.pir")
    assert json.loads(np.load(tmp_path / "a.pir")["manifest.json"])["ops"]["saved.shift_grad"] == 2


@pytest.mark.parametrize("name", ["model.pir", "model.mlir"])
def test_a_save_that_meets_a_full_disk_or_is_killed_leaves_the_old_file(tmp_path, name):
    """Past the limit on a file's size a write fails, or with the default signal kills."""
    pir.save(pir.Program(), path := tmp_path / name)
    before = path.read_bytes()
    script = """if True:
        import os, resource, signal, sys, pir
        program, path = pir.load(sys.argv[1]), sys.argv[2]
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
        try:
            pir.save(program, path)
        except pir.Error as error:
            print(error, os.listdir(os.path.dirname(path)), flush=True)
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
        pir.save(program, path)
    """
    command = [sys.executable, "-B", "-c", script, RELEASED_FILES / "version_1.pir", path]
    ended = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert ended.stdout == f"{path}: cannot be written: File too large {[name]}\n"
    assert (ended.returncode, path.read_bytes()) == (-signal.SIGXFSZ, before)


def test_saving_keeps_links_and_permissions(path):
    path.chmod(0o600)
    (link := path.with_name("latest.pir")).symlink_to(path)
    pir.save(pir.Program(), link)
    assert link.is_symlink() and path.stat().st_mode & 0o777 == 0o600
    assert not list(pir.load(path).walk())


def test_paths_that_cannot_be_used_are_named(tmp_path):
    with pytest.raises(pir.Error, match=r"absent\.pir: cannot be read: No such file"):
        pir.load(tmp_path / "absent.pir")
    with pytest.raises(pir.Error, match="cannot be written: No such file"):
        pir.save(pir.Program(), tmp_path / "absent" / "a.pir")
    with pytest.raises(pir.Error, match="does not write Paddle's files"):
        pir.save(pir.Program(), tmp_path / "model.json")


COPIES = pytest.mark.parametrize(
    "duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))], ids=["copy", "pickle"]
)


@COPIES
def test_a_long_program_is_copied_with_its_locations(duplicate):
    program = recurrence()
    with pir.Builder(program.block):
        x = program.feeds["x"]
        for _ in range(2000):
            x = -x
        pd_op.while_(x > 0, [x])  # still without a body
    assert duplicate(program).text(locations=True) == program.text(locations=True)


@COPIES
@pytest.mark.parametrize(
    "make", [pir.compile, lambda program: pir.InterpreterCore(pir.pd_op_to_kernel(program))]
)
def test_a_core_is_copied_with_its_scope(duplicate, make):
    core = make(recurrence())
    core.scope["权重"] = WEIGHTS * 0
    twin = duplicate(core)
    assert twin.run(FEED)["loss"] == 0
    twin.scope["权重"][...] = WEIGHTS
    check_recurrence(twin.run(FEED))
    assert core.run(FEED)["loss"] == 0


def test_a_repeated_run_still_checks_its_feed():
    core, feed = pir.compile(recurrence()), {"x": FEED["x"], "n": np.array(3)}
    for x in (feed["x"], feed["x"], np.asfortranarray(feed["x"]), feed["x"].astype(">f8")):
        check_recurrence(core.run({"n": feed["n"], "x": x}))
    assert core.run({**feed, "x": np.zeros((7, 5))})["loss"] == 0
    for wrong in ({**feed, "extra": 1}, {"x": feed["x"], "m": feed["n"]}, {**feed, "n": 0.5}):
        core.run(feed)
        with pytest.raises(pir.Error):
            core.run(wrong)
