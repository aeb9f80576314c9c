"""pir and its peers behind one interface.

An engine takes a program and a random generator, and does the untimed setup.
What it returns compiles the program on its first call, and gives the value and the gradients.
"""

import os
from functools import partial


class Adapter:
    """A library under pir's names: those given here, or else its own."""

    def __init__(self, library, **names):
        self._library = library
        vars(self).update(names)

    def __getattr__(self, name):
        return getattr(self._library, name)


def flat(results, case):
    return [results[0], *results[1]] if case.wrt else [results]


def with_pir(program, rng):
    import pir

    case = program(pir, rng)
    compiled = pir.jit(pir.value_and_grad(case.fn, case.wrt) if case.wrt else case.fn)
    return lambda: flat(compiled(*case.args), case)


def with_torch(program, rng, compiles=False):
    import torch

    def while_loop(test, body, state):
        while test(*state):
            state = body(*state)
        return state

    def fori_loop(start, stop, body, state):
        for i in range(start, stop):
            state = body(i, *state)
        return state

    m = Adapter(
        torch,
        while_loop=while_loop,
        fori_loop=fori_loop,
        cond=lambda test, yes, no: (yes if test else no)(),
        max=torch.amax,
        roll=lambda x, shift, axis: x.roll(shift, axis),
        permute_dims=lambda x, axes: x.permute(axes).contiguous(),
        stop_gradient=torch.detach,
    )
    case = program(m, rng)
    args = [torch.tensor(x, requires_grad=k in case.wrt) for k, x in enumerate(case.args)]
    fn, wanted = torch.compile(case.fn) if compiles else case.fn, [args[k] for k in case.wrt]

    def call():
        value = fn(*args)
        return [value.detach(), *(torch.autograd.grad(value, wanted) if wanted else ())]

    return call


def with_jax(program, rng, is_tuned=False):
    """JAX cannot differentiate a `while_loop`, so it gets a `scan` of just the right length."""
    if is_tuned:
        whole_loops = "xla_cpu_small_while_loop_byte_threshold=1000000"
        os.environ["XLA_FLAGS"] = f"--xla_backend_extra_options={whole_loops}"
        os.environ["JAX_CPU_ENABLE_ASYNC_DISPATCH"] = "0"
    import jax
    from jax import lax

    jax.config.update("jax_enable_x64", True)
    iterations = []

    def while_loop(test, body, state):
        if iterations:
            return lax.scan(lambda state, _: (body(*state), None), state, length=iterations[0])[0]
        count, state = lax.while_loop(
            lambda both: test(*both[1]), lambda both: (both[0] + 1, body(*both[1])), (0, state)
        )
        iterations.append(int(count))
        return state

    def fori_loop(start, stop, body, state):
        return lax.fori_loop(start, stop, lambda i, state: body(i, *state), state)

    names = {"cond": lax.cond, "stop_gradient": lax.stop_gradient}
    case = program(Adapter(jax.numpy, while_loop=while_loop, fori_loop=fori_loop, **names), rng)
    args = [jax.numpy.asarray(x) for x in case.args]
    case.fn(*args)  # counts the iterations
    compiled = jax.jit(jax.value_and_grad(case.fn, case.wrt) if case.wrt else case.fn)
    return lambda: [x.block_until_ready() for x in flat(compiled(*args), case)]


ENGINES = {
    "pir": with_pir,
    "JAX": with_jax,
    "JAX, tuned": partial(with_jax, is_tuned=True),
    "PyTorch": with_torch,
    "torch.compile": partial(with_torch, compiles=True),
}
