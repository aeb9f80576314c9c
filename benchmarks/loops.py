"""Programs with loops from many fields, in odd sizes and both float types."""

import numpy as np
from cases import Case, gaussian, logsumexp


def kalman(m, rng):
    """The likelihood of 700 scalar observations of a six-dimensional linear system."""

    def fn(a, h, noise, ys):
        def step(i, x, p, total):
            x, p = a @ x, a @ p @ m.permute_dims(a, (1, 0)) + noise
            ph = p @ h
            s, miss = m.sum(h * ph) + 0.3, ys[i] - m.sum(h * x)
            gain = ph / s
            p = p - gain * m.permute_dims(ph, (1, 0))
            return x + gain * miss, p, total + m.log(s) + miss * miss / s

        return m.fori_loop(0, 700, step, (h * 0, noise + 0, ys[0] * 0))[2]

    a = 0.9 * np.linalg.qr(rng.standard_normal((6, 6)))[0]
    return Case(
        fn, (a, rng.standard_normal((6, 1)), 0.1 * np.eye(6), rng.standard_normal(700)), (0, 1, 2)
    )


def hidden_markov(m, rng):
    """The forward algorithm in the log domain: 37 states, 300 steps."""

    def fn(transitions, emissions):
        def step(i, alpha):
            mixed = logsumexp(m, m.reshape(alpha, (37, 1)) + transitions, 0)
            return (m.reshape(mixed, (37,)) + emissions[i],)

        return m.sum(logsumexp(m, m.fori_loop(1, 300, step, (emissions[0],))[0], 0))

    return Case(fn, (gaussian(rng, (37, 37)) - 4, gaussian(rng, (300, 37))), (0, 1))


def viterbi(m, rng):
    """The score of the best path through 50 states and 1,000 steps; forward only."""

    def fn(transitions, emissions):
        def step(i, best):
            return (m.max(best[:, None] + transitions, axis=0) + emissions[i],)

        return m.max(m.fori_loop(1, 1000, step, (emissions[0],))[0])

    return Case(fn, (gaussian(rng, (50, 50)), gaussian(rng, (1000, 50))))


def gravity(m, rng):
    """Thirty leapfrog steps of 75 bodies in three dimensions."""

    def fn(x, v, mass):
        def step(i, x, v):
            apart = x[None, :, :] - x[:, None, :]
            square = m.sum(apart * apart, axis=-1, keepdims=True) + 0.1
            v = v + 0.01 * m.sum(apart * (mass / (square * m.sqrt(square))), axis=1)
            return x + 0.01 * v, v

        x, _ = m.fori_loop(0, 30, step, (x, v))
        return m.sum(x * x)

    return Case(fn, (*rng.standard_normal((2, 75, 3)), rng.random((75, 1))), (0, 1, 2))


def wave(m, rng):
    """400 steps of a wave on a ring of 3,001 cells, differentiated by each cell's speed."""

    def fn(speed, u):
        def step(i, before, now):
            bend = m.roll(now, 1, axis=0) - 2 * now + m.roll(now, -1, axis=0)
            return now, 2 * now - before + speed * bend

        return m.sum(m.fori_loop(0, 400, step, (u, u + 0))[1] ** 2)

    return Case(fn, (rng.uniform(0.2, 0.6, 3001), rng.standard_normal(3001)), (0, 1))


def denoise(m, rng):
    """Forty steps of total-variation smoothing of a 90x110 image, written with slices."""

    def fn(image, weight):
        def step(i, u):
            dx, dy = u[1:, :-1] - u[:-1, :-1], u[:-1, 1:] - u[:-1, :-1]
            norm = m.sqrt(dx * dx + dy * dy + 0.1)
            return (u - 0.1 * (u - image) * (1 + weight * m.mean(norm)),)

        u = m.fori_loop(0, 40, step, (image * 0.5,))[0]
        return m.sum(m.abs(u[1:] - u[:-1]))

    return Case(fn, (gaussian(rng, (90, 110)), np.array(0.3, "float32")), (0, 1))


def ridge(m, rng):
    """Logistic regression on 500x23 until it converges, differentiated by its penalty."""

    def fn(penalty, x, y):
        def slope(w):
            miss = 1 / (1 + m.exp(-(x @ w))) - y
            return miss @ x / 500 + penalty * w

        def step(w, g):
            w = w - 1.5 * g
            return w, slope(w)

        w, _ = m.while_loop(
            lambda w, g: m.sum(g * g) > 1e-14, step, (penalty * 0, slope(penalty * 0))
        )
        return m.sum(w * w)

    x = rng.standard_normal((500, 23))
    return Case(fn, (np.full(23, 0.05), x, (x[:, 0] + rng.standard_normal(500) > 0) * 1.0), (0,))


def gru(m, rng):
    """A GRU over 60 steps: batch 7, 50 units."""

    def fn(w, u, xs, h):
        def step(i, h):
            a, b = xs[i] @ w, h @ u
            gates = 1 / (1 + m.exp(-(a[:, :100] + b[:, :100])))
            keep = gates[:, :50]
            return (keep * h + (1 - keep) * m.tanh(a[:, 100:] + gates[:, 50:] * b[:, 100:]),)

        return m.sum(m.fori_loop(0, 60, step, (h,))[0] ** 2)

    weights = gaussian(rng, (21, 150), scale=0.2), gaussian(rng, (50, 150), scale=0.3)
    return Case(fn, (*weights, gaussian(rng, (60, 7, 21)), gaussian(rng, (7, 50))), (0, 1))


def pendulum(m, rng):
    """2,000 Runge-Kutta steps of a driven pendulum, all in scalars."""

    def fn(angle, speed, damping, drive):
        def pull(t, angle, speed):
            return drive * m.cos(t) - damping * speed - m.sin(angle)

        def step(i, t, angle, speed):
            middle = speed + 0.005 * pull(t, angle, speed)
            kick = pull(t + 0.005, angle + 0.005 * speed, middle)
            return t + 0.01, angle + 0.01 * middle, speed + 0.01 * kick

        _, angle, speed = m.fori_loop(0, 2000, step, (m.stop_gradient(angle * 0), angle, speed))
        return angle * angle + speed * speed

    return Case(fn, tuple(map(np.array, (1.0, 0.1, 0.2, 0.3))), (0, 1, 2, 3))


def mixture(m, rng):
    """Twenty steps of soft k-means: 1,500 points in 5 dimensions, 9 centres."""

    def fn(points, centres):
        def step(i, centres):
            apart = points[:, None, :] - centres[None, :, :]
            score = -m.sum(apart * apart, axis=2)
            share = m.exp(score - logsumexp(m, score, 1))
            return (m.permute_dims(share, (1, 0)) @ points / m.sum(share, axis=0)[:, None],)

        return m.sum(m.fori_loop(0, 20, step, (centres,))[0] ** 2)

    return Case(fn, (gaussian(rng, (1500, 5)), gaussian(rng, (9, 5))), (0, 1))


PROGRAMS = [kalman, hidden_markov, viterbi, gravity, wave, denoise, ridge, gru, pendulum, mixture]
