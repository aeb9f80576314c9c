"""How far does a chain sag, and how does that change with its length and each link's weight?

The chain hangs between two points at one height, 2 apart. Its shape follows from the horizontal
and vertical force at the left end, which Newton's method finds in as many steps as it needs.
"""

import numpy as np

import pir


def path(force, length, weights):
    """Where each link ends. A link points along the tension at its middle."""

    def link(carry, weight):
        position, tension = carry
        half = pir.stack([0, weight / 2])
        middle = tension + half
        position = position + middle / pir.sqrt(middle @ middle) * length / len(weights)
        return (position, middle + half), position

    return pir.scan(link, (pir.zeros(2), force), weights / pir.sum(weights))[1]


def sag(length, weights):
    def miss(force):
        return path(force, length, weights)[-1] - np.array([2.0, 0.0])

    def newton(force):
        return (force - pir.linalg.solve(pir.jacobian(miss)(force), miss(force)),)

    def is_off(force):
        return pir.max(pir.abs(miss(force))) > 1e-14

    (force,) = pir.while_loop(is_off, newton, (np.array([0.25, -0.5]),))
    return -pir.min(path(force, length, weights)[:, 1])


if __name__ == "__main__":
    weights = np.ones(10)
    value, (by_length, by_weight) = pir.jit(pir.value_and_grad(sag, (0, 1)))(2.5, weights)
    print(f"a chain of length 2.5 sags by {value:.4f}")
    print(f"for each unit of length it sags {by_length:.4f} more")
    print(f"for each unit of a link's weight: {by_weight.round(4)}")
