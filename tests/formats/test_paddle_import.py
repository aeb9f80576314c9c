"""Models that Paddle saved. `support/paddle_models/make.py` makes them, with Paddle's outputs."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import pir
from pir.dialects import builtin, pd_op
from pir.formats.paddle import list_rules, math_rules, pooling_rules
from tests.support.paddle_cases import CORPUS, NAMES, case, check

# In the others, shapes follow from those of the feeds.
SHAPED_BY_DATA = {
    "array_by_index",
    "chunks",
    "growing_loop",
    "indexing",
    "limits",
    "list_with_a_start",
    "loose_variables",
    "masks_and_grids",
    "ranges",
    "recurring_list",
    "thresholds",
}


@pytest.fixture
def model(models, tmp_path):
    """A copy of the classifier, to damage."""
    return Path(shutil.copytree(models / "classifier", tmp_path / "copy")) / "model.json"


@pytest.mark.parametrize("name", NAMES + CORPUS, ids=str)
def test_outputs_match_paddle(models, name):
    folder = models / name
    program = pir.load(folder / "model.json")
    dynamic = pir.InterpreterCore(pir.pd_op_to_kernel(pir.parse(str(program))))
    check(dynamic, folder, 0)
    check(dynamic, folder, 1)
    check(native := pir.compile(program), folder)
    if name in NAMES and name not in SHAPED_BY_DATA:
        ops = [op.name for op in native.kernel_program(case(folder)[0]).walk()]
        assert (ops.count("pd_kernel.jit_kernel"), ops.count("pd_kernel.phi_kernel")) == (1, 0)


@pytest.mark.parametrize("native", [False, True], ids=["numpy", "native"])
@pytest.mark.parametrize(
    "name",
    [
        "appending_loop",
        "array_by_index",
        "large_windows",
        "list_with_a_start",
        "loose_variables",
        "same_transposed",
        "upsampling",
    ],
)
def test_gradients_match_finite_differences(models, name, native):
    program, (feed, outputs) = pir.load(models / name / "model.json"), case(models / name)
    forward, rng = pir.compile(program, native=False), np.random.default_rng(0)
    weights = rng.normal(size=outputs[0].shape)
    with pir.Builder(program.block):
        x, (out, *_) = program.feeds["x"], program.fetches.values()
        pd_op.fetch(pir.append_backward(out * weights, [x])[x], "slope")
    slope = pir.compile(program, native=native).run(feed)["slope"]
    step = rng.normal(size=slope.shape).astype("float32") * 1e-3
    above, below = (
        forward.run({**feed, "x": feed["x"] + s})["fetch_name_0"] for s in (step, -step)
    )
    assert_allclose((slope * step).sum(), ((above - below) * weights).sum() / 2, 1e-2)


@pytest.fixture(scope="module", params=[False, True], ids=["numpy", "native"])
def limits(models, request):
    return pir.compile(pir.load(models / "limits" / "model.json"), native=request.param)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("class_too_high", "not less than the number of classes"),
        ("class_negative", "a label is negative"),
        ("sample_negative", "a label is negative"),
        ("k_too_high", "more than the size of the axis"),
        ("sections", "do not add up"),
        ("crop", "reaches outside"),
        ("repeats", "repeats is negative"),
        ("points", "points is negative"),
        ("clip", "above the upper one"),
        ("quotient", "divided by zero"),
        ("remainder", "divided by zero"),
        ("reflection", "narrower than its axis"),
        ("output_too_large", "output size does not match"),
        ("output_too_small", "output size does not match"),
    ],
)
def test_what_paddle_refuses_is_an_error(models, limits, name, message):
    with np.load(models / "limits" / f"refused_{name}.npz") as arrays:
        feed = dict(arrays)
    with pytest.raises(pir.Error, match=message) as caught:
        limits.run(feed)
    assert "model.json:op:" in caught.value.where


@pytest.mark.parametrize("bad", [-1, 9])
def test_an_id_outside_the_vocabulary_is_an_index_error(models, bad):
    core = pir.compile(pir.load(models / "decoder" / "model.json"), native=False)
    with pytest.raises(IndexError):
        core.run({"ids": np.array([[1, bad]])})


def test_a_check_raises_only_if_it_is_reached():
    def divide(i, is_taken):
        zero = pd_op.full((), 0, "int64")
        return pir.cond(is_taken, lambda: math_rules.floor_divide(i, zero), lambda: i)

    divide = pir.jit(divide)
    assert divide(np.int64(7), np.False_) == 7
    with pytest.raises(pir.Error, match="divided by zero"):
        divide(np.int64(7), np.True_)


def test_a_list_of_integers_does_not_truncate_a_float():
    def append(x):
        return list_rules.array_write_(pd_op.full(0, 0, "int64"), x, pd_op.full((), 0, "int64"))

    with pytest.raises(pir.Error, match="a list of int64 cannot hold"):
        pir.trace(append, np.array(0.5, "float32"))


def test_a_window_far_larger_than_its_input_is_an_error(models):
    core = pir.compile(pir.load(models / "large_windows" / "model.json"), native=False)
    feed, _ = case(models / "large_windows")
    with pytest.raises(pir.Error, match="does not fit an axis of size 1"):
        core.run({**feed, "x": feed["x"][:, :, :1]})


def test_no_window_overhangs_an_empty_axis():
    with pytest.raises(pir.Error, match="does not fit an axis of size 0"):
        pir.trace(lambda x: pd_op.pool2d(x, 2, 3), np.zeros((1, 1, 0, 4)))


@pytest.mark.parametrize("native", [False, True], ids=["numpy", "native"])
def test_the_part_of_a_window_past_the_end_takes_no_gradient(native):
    x = np.full((1, 1, 2, 2), -np.inf)
    slope = pir.jit(pir.grad(lambda x: pd_op.pool2d(x, 3, 2).sum()), native=native)(x)
    assert (slope == 0.25).all()


def test_a_convolutional_network_is_fine_tuned_and_saved(model, tmp_path):
    program, (feed, _) = pir.load(model), case(model.parent)
    with pir.Builder(program.block):
        loss = pd_op.cross_entropy(program.fetches["fetch_name_0"], np.array([0, 2])).mean()
        filters = {name: w for name, w in program.parameters.items() if w.ndim == 4}
        grads = pir.append_backward(loss, filters.values())
        for name, w in filters.items():
            builtin.set_parameter(w - 0.3 * grads[w], name)
        pd_op.fetch(loss, "loss")
    core = pir.compile(program)
    losses = [core.run(feed)["loss"] for _ in range(300)]
    assert losses[-1] < losses[0] / 4
    pir.save(pir.load(model), tmp_path / "tuned.pir", core.scope)
    tuned = pir.compile(pir.load(tmp_path / "tuned.pir"), native=False)
    assert tuned.run(feed)["fetch_name_0"].argmax(1).tolist() == [0, 2]


def test_a_loop_of_no_iterations_leaves_its_list_as_it_was(models):
    core = pir.compile(pir.load(models / "recurring_list" / "model.json"), native=False)
    terms, pairs, length = core.run({"x": np.zeros((0, 3), "float32")}).values()
    assert (terms.shape, pairs.shape, length) == ((1, 0, 3), (2, 0, 3), 1)


def test_a_recurrent_cell_does_not_copy_its_lists_on_each_iteration(models):
    program = pir.load(models / "cells" / "model.json")
    extended = [op for op in program.walk() if op.definition is pd_op.array_extend]
    assert extended and all(op.parent is program.block for op in extended)


def edit(model, *replacements):
    text = model.read_text()
    for old, new in replacements:
        assert old in text
        text = text.replace(old, new)
    model.write_text(text)


def test_one_error_lists_all_that_is_unsupported(model):
    edit(
        model,
        ("1.hardswish", "1.sparkle"),
        ("1.flatten", "1.pleat"),
        ('"max"', '"lp"'),
        ('"transpose_x"', '"conjugate"'),
        ('"float32"', '"bfloat16"'),
    )
    with pytest.raises(pir.Error) as caught:
        pir.load(model)
    assert caught.value.details == [
        "pd_op.matmul with conjugate = False",
        "pd_op.pool2d with pooling_type = 'lp'",
        "the op pd_op.pleat",
        "the op pd_op.sparkle",
        "the type bfloat16",
    ]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda data: data[:-1], "the weights file is truncated"),
        (lambda data: data[:10], "the weights file is truncated"),
        (lambda data: data + data, "do not match the model: .* bytes are left"),
        (lambda data: data.replace(b"\x10\x06", b"\x10\x07", 1), r"do not match .* shape \[7\]"),
        (lambda data: b"\x80\x04" + data, "damaged, or not Paddle's"),
    ],
)
def test_what_is_wrong_with_the_weights_is_named(model, change, message):
    weights = model.with_suffix(".pdiparams")
    weights.write_bytes(change(weights.read_bytes()))
    with pytest.raises(pir.Error, match=f"model.pdiparams: .*{message}"):
        pir.load(model)


def test_weights_may_be_elsewhere(model):
    moved = model.with_suffix(".pdiparams").rename(model.with_name("other"))
    with pytest.raises(pir.Error, match="the weights file is missing"):
        pir.load(model)
    check(pir.compile(pir.load(model, moved), native=False), model.parent)


def test_other_formats_are_named(model):
    edit(model, ('"version":4', '"version":5'))
    with pytest.raises(pir.Error, match="format version 5 is newer"):
        pir.load(model)
    model.write_text(model.read_text()[:500])
    with pytest.raises(pir.Error, match=r"model.json:1:\d+: the JSON is truncated"):
        pir.load(model)
    model.with_suffix(".pdmodel").write_bytes(b"\n\xb3\x12\x08\x00\x10\xff")
    with pytest.raises(pir.Error, match="the old format of Paddle 2"):
        pir.load(model.with_suffix(".pdmodel"))


def test_the_layout_of_the_json_does_not_matter(model):
    expected = str(pir.load(model))
    root = json.loads(model.read_text(), object_pairs_hook=lambda pairs: dict(pairs[::-1]))
    model.write_text(json.dumps(root, indent="\t"), "utf-8-sig", newline="\r\n")
    assert str(pir.load(model)) == expected


def test_a_max_pool_of_minus_infinity_is_finite_as_in_paddle():
    window = {"kernel_size": (2, 2), "strides": (2, 2), "paddings": (1, 1), "adaptive": False}
    pool = lambda x: pooling_rules._pool_with_index(x, **window)
    greatest, places = pir.jit(pool)(np.full((1, 1, 2, 2), -np.inf))
    assert (greatest == np.finfo("float32").min).all() and (places == -1).all()
