"""Files that are damaged at random, or that lie at or past the limits in docs/files.md."""

import itertools
import json
import os
import struct
import zipfile
from collections import Counter

import numpy as np
import pytest

import pir
from pir.core.ir.xdsl_adapter import MAX_NESTING
from pir.formats import disk
from tests.fuzzing import file_mutation
from tests.support.subprocesses import succeeds


def test_a_mutated_file_gives_a_program_or_an_error(tmp_path):
    samples = file_mutation.Samples(tmp_path, ["classifier", "list_with_a_start"])
    outcomes = Counter(file_mutation.outcome(samples, seed, runs=seed < 25) for seed in range(120))
    assert min(outcomes["refused"], outcomes["loaded"], outcomes["ran"]) > 3


def nested_loops(depth):
    """A Paddle model. Every loop makes one iteration, in which its variable changes its shape."""
    ids = itertools.count(1)

    def tensor(size, element="f32"):
        return {"#": "0.t_dtensor", "D": [{"#": f"0.t_{element}"}, [size], "NCHW", [], 0]}

    def op(name, operands, kind=None, regions=(), /, **attrs):
        tags = {"dtype": "1.a_dtype"}
        return {
            "#": name,
            "I": [{"%": x if type(x) is int else x["O"][0]["%"]} for x in operands],
            "O": [{"%": next(ids), "TT": kind}] if kind else [],
            "A": [{"N": k, "AT": {"#": tags.get(k, ""), "D": v}} for k, v in attrs.items()],
            "regions": regions,
        }

    def region(ops, *args):
        return {"blocks": [{"args": [{"#": x, "TT": tensor(1)} for x in args], "ops": ops}]}

    yes, no = (
        op("1.full", [], tensor(1, "bool"), shape=[1], value=v, dtype="bool") for v in (1, 0)
    )
    one, zeros = (
        op("1.full", [], tensor(n), shape=[n], value=n == 1, dtype="float32") for n in (1, 3)
    )
    inner = zeros
    for arg in range(-1, -1 - depth, -1):
        total = op("1.add", [arg, inner], tensor(3))
        body = region([inner, total, op("2.yield", [no, total])], arg)
        inner = op("1.while", [yes, one], tensor(1), [body])
    top = region([yes, no, one, inner, op("1.fetch", [inner], tensor(3), name="y")])
    return json.dumps({"base_code": {"magic": "pir", "version": 4}, "program": {"regions": [top]}})


def test_loops_nested_to_the_limit_load_and_run(tmp_path):
    (tmp_path / "model.json").write_text(nested_loops(MAX_NESTING))
    pir.save(pir.load(tmp_path / "model.json"), tmp_path / "model.pir")
    assert pir.compile(pir.load(tmp_path / "model.pir")).run()["y"].tolist() == [MAX_NESTING] * 3


def test_files_past_the_limits_are_refused_in_little_memory_and_time(tmp_path):
    data = '%x = pd_op.data() {{name = "x", shape = {}, dtype = i1}} : tensor<{}i1>\n'.format
    texts = {
        "loops.json": (nested_loops(MAX_NESTING + 1), "nested past the limit of 64"),
        "lists.json": ('{"a":' + "[" * 10**5, "nested past the limit of 64"),
        "regions.mlir": (data([], "") + "pd_op.if(%x) {\n" * 10**5, "nested past the limit of 64"),
        "lists.mlir": (data("[" * 10**5, ""), "nested past the limit of 64"),
        "rank.mlir": (data([], "1x" * 10**5), "rank 100000 is past the limit of 32"),
        "size.mlir": (data([], "99999999999x" * 2), "past the limit of 2**56 elements"),
        "long.mlir": ("", "past the limit of 1 GiB"),
        "deflated.pir": ("", "expands to 4,000,000,000 bytes, past the limit"),
    }
    for name, (text, _) in texts.items():
        (tmp_path / name).write_text(text)
    os.truncate(tmp_path / "long.mlir", disk.MAX_TEXT_BYTES + 1)
    with zipfile.ZipFile(path := tmp_path / "deflated.pir", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("manifest.json", " " * 1234567)
    path.write_bytes(
        path.read_bytes().replace(*(struct.pack("<I", n) for n in (1234567, 4 * 10**9)))
    )
    script = """if True:
        import resource, sys, pir
        resource.setrlimit(resource.RLIMIT_AS, (1 << 30, 1 << 30))
        resource.setrlimit(resource.RLIMIT_CPU, (30, 30))
        for path in sys.argv[1:]:
            try:
                pir.load(path)
            except pir.Error as error:
                print(str(error).splitlines()[0])
    """
    printed = succeeds("-c", script, *(tmp_path / name for name in texts))
    for line, (name, (_, cause)) in zip(printed.splitlines(), texts.items(), strict=True):
        assert line.startswith(str(tmp_path / name)) and cause in line and len(line) < 300


def test_text_that_could_not_be_loaded_is_not_saved(tmp_path, monkeypatch):
    monkeypatch.setattr(disk, "MAX_TEXT_BYTES", 1000)
    program = pir.Program()
    with pir.Builder(program.block):
        pir.dialects.builtin.parameter("w", np.zeros(100))
    with pytest.raises(pir.Error, match="keep a large program"):
        pir.save(program, tmp_path / "a.mlir")
    pir.save(program, tmp_path / "a.pir")
    assert [path.name for path in tmp_path.iterdir()] == ["a.pir"]


@pytest.mark.parametrize("stage", [pir.Program.clone, pir.pd_op_to_kernel])
def test_an_attribute_of_the_wrong_kind_is_refused(stage):
    text = str(stage(pir.trace(lambda x: x.sum(0), np.ones(3))))
    with pytest.raises(pir.Error, match="its attribute keepdims must be of type bool, not None"):
        pir.parse(text.replace("keepdims = false", "keepdims = none"))
