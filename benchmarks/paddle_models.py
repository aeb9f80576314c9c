"""Times pir beside Paddle's inference predictor, on the same cores. Needs `paddlepaddle`.

    python benchmarks/paddle_models.py vision           # resnet18 and mobilenet_v3_small
    python benchmarks/paddle_models.py FOLDER           # a folder for each model, with case0.npz

A call takes NumPy arrays and gives NumPy arrays. The predictor gets the best of its settings:
with and without oneDNN, on one thread and on all cores. Each runs in a process of its own, so that
no idle pool of threads spins beside another. A time is the minimum of many rounds. The first
call includes loading the model and compiling it.
"""

import importlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from functools import partial
from pathlib import Path

import numpy as np

CORES = len(os.sched_getaffinity(0))
SETTINGS = [f"{kernels}:{n}" for kernels in ("onednn", "plain") for n in sorted({1, CORES})]
SECONDS, PASSES = 0.5, 3  # of timing for each model and setting
# On one core, as under `taskset -c 0`, processor time leaves out what other programs take.
clock = time.process_time if CORES == 1 else time.perf_counter


def with_pir(folder, feed):
    import pir

    core = pir.compile(pir.load(folder / "model.json"))
    return lambda: list(core.run(feed).values())


def with_paddle(folder, feed, setting):
    from paddle import inference

    kernels, threads = setting.split(":")
    config = inference.Config(str(folder / "model.json"), str(folder / "model.pdiparams"))
    config.disable_gpu()
    config.disable_glog_info()
    config.enable_onednn() if kernels == "onednn" else config.disable_onednn()
    config.set_cpu_math_library_num_threads(int(threads))
    predictor = inference.create_predictor(config)
    inputs = [(predictor.get_input_handle(name), array) for name, array in feed.items()]
    names = predictor.get_output_names()

    def call():
        for handle, array in inputs:
            handle.copy_from_cpu(array)
        predictor.run()
        return [predictor.get_output_handle(name).copy_to_cpu() for name in names]

    return call


def least_time(call):
    start = clock()
    call()
    calls, times = int(0.002 / (clock() - start)) + 1, []
    while len(times) < 5 or sum(times) * calls < SECONDS:
        start = clock()
        for _ in range(calls):
            call()
        times.append((clock() - start) / calls)
    return min(times)


def measure(root, setting):
    """Prints a line of JSON for each model that gives its saved outputs."""
    importlib.import_module("pir" if setting == "pir" else "paddle")  # outside the first call
    prepare = with_pir if setting == "pir" else partial(with_paddle, setting=setting)
    for folder in sorted(root.iterdir()):
        case = dict(np.load(folder / "case0.npz"))
        feed = {key[3:]: array for key, array in case.items() if key.startswith("in:")}
        try:
            start = clock()
            call = prepare(folder, feed)
            outputs, first = call(), clock() - start
            for column, output in enumerate(outputs):
                expected = case[f"out:{column}"]
                np.testing.assert_allclose(output, expected, 1e-4, 1e-4 * np.abs(expected).max())
            print(json.dumps({folder.name: [least_time(call), first]}), flush=True)
        except Exception:  # some of the predictor's settings fail on some models
            if setting == "pir":
                raise


def save_vision_models(root):
    import paddle

    for name in ("resnet18", "mobilenet_v3_small"):
        paddle.seed(0)
        net = getattr(paddle.vision.models, name)()
        for _ in range(30):  # gives batch norm statistics under which the outputs do not vanish
            with paddle.no_grad():
                net(paddle.randn([4, 3, 64, 64]))
        net.eval()
        for batch in (1, 8):
            folder, x = root / f"{name} batch {batch}", paddle.randn([batch, 3, 224, 224])
            spec = paddle.static.InputSpec([-1, 3, 224, 224], "float32", "x")
            paddle.jit.save(net, str(folder / "model"), [spec])
            np.savez(folder / "case0.npz", **{"in:x": x.numpy(), "out:0": net(x).numpy()})


def times_of(root, setting):
    done = subprocess.run([sys.executable, __file__, root, setting], capture_output=True, text=True)
    if done.returncode and setting in ("pir", "save"):
        sys.exit(done.stderr)
    lines = (line for line in done.stdout.splitlines() if line.startswith('{"'))
    return {name: seconds for line in lines for name, seconds in json.loads(line).items()}


def compare(root):
    found = defaultdict(lambda: defaultdict(list))  # by model and setting
    for setting in ["pir", *SETTINGS] * PASSES:
        for name, times in times_of(root, setting).items():
            found[name][setting].append(times)
    print("| Model | pir, ms | Paddle, ms | Its best setting | Speed-up", end="")
    print(" | pir's first call, s | Paddle's, s |")
    print("|---|--:|--:|---|--:|--:|--:|")
    ratios = []
    for name, by_setting in found.items():
        least = {setting: np.min(times, 0).tolist() for setting, times in by_setting.items()}
        ours, our_first = least.pop("pir")
        if not least:
            print(f"| {name} | {ours * 1e3:.3g} | fails | | | {our_first:.2f} | |")
            continue
        theirs, their_first = least[setting := min(least, key=least.get)]
        ratios.append(ratio := theirs / ours)
        print(
            f"| {name} | {ours * 1e3:.3g} | {theirs * 1e3:.3g} | {setting} | {ratio:.2f}"
            f" | {our_first:.2f} | {their_first:.2f} |"
        )
    print(f"| Geometric mean | | | | {statistics.geometric_mean(ratios):.2f} | | |")


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["vision"]:
            with tempfile.TemporaryDirectory() as scratch:
                times_of(scratch, "save")
                compare(scratch)
        case [root]:
            compare(root)
        case [root, "save"]:
            save_vision_models(Path(root))
        case [root, setting]:
            measure(Path(root), setting)
        case _:
            sys.exit(__doc__)
