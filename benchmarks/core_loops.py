"""The loops for which pir's speed target is set."""

import numpy as np
from cases import Case, gaussian, logsumexp


def counter(m, rng):
    """5,000 iterations of one multiply-add on 2x2 tensors."""

    def fn(x, y, count):
        def step(i, x):
            return i + 1, 0.999 * x + y

        return m.sum(m.while_loop(lambda i, x: i < count, step, (count * 0, x))[1])

    return Case(fn, (*gaussian(rng, (2, 2, 2)), np.array(5000)), (0, 1))


def ode(m, rng):
    """Predators and prey, by a third-order stepper that accepts or rejects each step."""

    def fn(start, rates, end):
        def slope(y):
            prey, predators = y[0], y[1]
            births = rates[0] * prey - rates[1] * prey * predators
            return m.stack([births, rates[2] * prey * predators - rates[3] * predators])

        def attempt(t, dt, y):
            dt = m.minimum(dt, end - t)
            a = slope(y)
            b = slope(y + 0.5 * dt * a)
            c = slope(y + 0.75 * dt * b)
            ahead = y + dt * (2 * a + 3 * b + 4 * c) / 9
            error = m.max(m.abs(dt * (6 * b - 5 * a + 8 * c - 9 * slope(ahead)) / 72))
            return m.cond(
                error <= 1e-6, lambda: (t + dt, 1.05 * dt, ahead), lambda: (t, 0.7 * dt, y)
            )

        zero = m.stop_gradient(end * 0)
        y = m.while_loop(lambda t, dt, y: t < end, attempt, (zero, zero + 0.01, start))[2]
        return m.sum(y * y)

    rates = np.array([1.5, 1, 1, 3]) + rng.random(4) / 20
    return Case(fn, (np.ones(2), rates, np.array(10.0)), (0, 1))


def kepler(m, rng):
    """Kepler's equation for 4,096 orbits, by Newton's method until all have converged."""

    def fn(anomaly, eccentricity):
        def miss(x):
            return x - eccentricity * m.sin(x) - anomaly

        def newton(x):
            return (x - miss(x) / (1 - eccentricity * m.cos(x)),)

        return m.sum(m.while_loop(lambda x: m.max(m.abs(miss(x))) > 1e-12, newton, (anomaly,))[0])

    return Case(fn, (rng.uniform(0, 6, 4096), rng.uniform(0, 0.8, 4096)), (0, 1))


def sinkhorn(m, rng):
    """Entropic transport between two clouds of 128 points, until the potentials converge."""

    def fn(cost, log_weight):
        def potential(other, axis):
            return 0.05 * log_weight - 0.05 * logsumexp(m, (cost - other) / -0.05, axis)

        def step(change, f, g):
            better = potential(g, 1)
            return m.stop_gradient(m.max(m.abs(better - f))), better, potential(better, 0)

        zeros = m.stop_gradient(cost * 0)
        start = m.sum(zeros) + 1, zeros[:, :1], zeros[:1]
        _, f, g = m.while_loop(lambda change, f, g: change > 1e-5, step, start)
        return m.sum(cost * m.exp((f + g - cost) / 0.05))

    cost = np.square(rng.random((128, 1, 2)) - rng.random((128, 2))).sum(2).astype("float32")
    return Case(fn, (cost, np.array(np.log(1 / 128), "float32")), (0,))


def conjugate_gradient(m, rng):
    """A positive definite system of 96 equations, until the residual is small."""

    def fn(a, b):
        def step(x, residual, direction, size):
            image = a @ direction
            length = size / m.sum(direction * image)
            residual = residual - length * image
            smaller = m.sum(residual * residual)
            return x + length * direction, residual, residual + smaller / size * direction, smaller

        x, *_ = m.while_loop(lambda *state: state[3] > 1e-16, step, (b * 0, b, b, m.sum(b * b)))
        return m.sum(x * x)

    root = rng.standard_normal((96, 96))
    return Case(fn, (root @ root.T / 96 + np.eye(96) / 2, rng.standard_normal((96, 1))), (0, 1))


def lstm(m, rng, steps, batch, units):
    def fn(w, u, bias, xs, h):
        def step(i, h, c):
            z = xs[i] @ w + h @ u + bias
            *gates, candidate = (z[:, k : k + units] for k in range(0, 4 * units, units))
            forget, enter, show = (1 / (1 + m.exp(-gate)) for gate in gates)
            c = forget * c + enter * m.tanh(candidate)
            return show * m.tanh(c), c

        return m.sum(m.fori_loop(0, steps, step, (h, h * 0))[0] ** 2)

    weights = gaussian(rng, (2, units, 4 * units), scale=units**-0.5)
    bias = gaussian(rng, 4 * units, scale=0.1)
    bias[:units] += 4  # a high forget gate keeps the gradients from becoming subnormal
    data = gaussian(rng, (steps, batch, units)), gaussian(rng, (batch, units))
    return Case(fn, (*weights, bias, *data), (0, 1, 2))


def lstm_small(m, rng):
    """200 steps of one sequence through 32 units."""
    return lstm(m, rng, steps=200, batch=1, units=32)


def lstm_large(m, rng):
    """40 steps of 32 sequences through 256 units."""
    return lstm(m, rng, steps=40, batch=32, units=256)


def diffusion(m, rng):
    """Heat on a 128x128 torus for 100 steps, by the conductivity of each cell."""

    def fn(heat, conductivity):
        def step(i, u):
            neighbours = sum(m.roll(u, way, axis=axis) for way in (1, -1) for axis in (0, 1))
            return (u + conductivity * (neighbours - 4 * u),)

        return m.sum(m.fori_loop(0, 100, step, (heat,))[0] ** 2)

    conductivity = rng.uniform(0.05, 0.2, (128, 128)).astype("float32")
    return Case(fn, (gaussian(rng, (128, 128)), conductivity), (0, 1))


PROGRAMS = [counter, ode, kepler, sinkhorn, conjugate_gradient, lstm_small, lstm_large, diffusion]
