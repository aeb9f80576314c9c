"""Random bodies for loops, made of branches, masks, gathers and inner loops.

Each is a function of the iteration number and two vectors of three. Its result stays within 2.
"""

import random

import numpy as np

import pir


@pir.custom_vjp
def softened(x):
    return pir.tanh(x)


softened.defvjp(lambda x: (t := pir.tanh(x), t), lambda t, grad: (grad * (1 - t * t),))

_TABLE = np.array([[0.3, -0.2, 0.5], [0.1, 0.4, -0.6], [-0.7, 0.2, 0.3]])


def _with_a_mask(form, y, w, bar):
    """Rows that are left out hold NaN, or make it."""
    mask, grid = y > bar, pir.outer(y, w)
    roots = pir.sqrt(y[mask] - bar)
    match form:
        case 0:
            return y.at[mask].set(roots * w[0])
        case 1:
            return y.at[mask].add(roots * w[mask])
        case 2:
            return y + (roots * y[mask]).sum() * w
        case 3:
            return y * pir.mean(y[y >= y.min()] ** 2) + pir.max(w[y <= y.max()] * y[y <= y.max()])
        case 4:
            return y + (pir.log(pir.outer(y - bar, w * w)[mask]) @ (_TABLE * w)).sum(0) / 9
        case 5:
            return y + roots @ grid[mask] + grid[:, mask] @ roots
        case 6:
            return y + pir.sin(grid[grid > bar] * y[0]).sum() + grid[mask, 1:].prod(1).sum()
        case 7:
            return grid.at[:, mask].set(roots * w[:, None]).sum(1) + pir.cumsum(roots).sum()
        case 8:
            pairs = pir.stack([roots, w[mask]], 1)
            return y + (pairs[:, ::-1] * pairs.max(1, keepdims=True)).reshape(-1, 1, 2).sum()
        case 9:
            return y + pir.any(roots > 0.5) + np.size(roots, 0) * w / 3


def _side_by_side(form, y, w, bar):
    """The rows are needed next to each other, or meet those of another mask."""
    mask, n = y >= pir.minimum(bar, y.max()), pir.argmax(y[:2]) + 1
    rows = y[mask]
    match form:
        case 0:
            return y + rows[rows < bar + 0.4].sum()
        case 1:
            return y * pir.sort(rows)[np.size(rows) // 2] + w
        case 2:
            return y.at[pir.nonzero(mask)[0][pir.argmin(w[mask] - rows)]].add(w[0])
        case 3:
            return y + (y[:n] * w[1 : n + 1]).sum()
        case 4:
            return y.at[:n].add(y[:n][::-1] * w[n:0:-1])
        case 5:
            return y + pir.cos(rows).prod() + pir.cumprod(rows)[-1] / 9
        case 6:
            return y + pir.sin(pir.arange(n + 1) * y[0]).sum() * pir.diff(rows).sum()
        case 7:
            return y + pir.concat([rows, w[:n]]).mean() + rows @ pir.roll(rows, 1)
        case 8:
            matrix = pir.outer(y, y) + np.eye(3)
            return y.at[mask].set(pir.linalg.solve(matrix[mask][:, mask], rows))
        case 9:
            return y + pir.cumsum(pir.outer(y, w)[mask].ravel())[1::2].sum() / 9


def _statement(rng, depth, has_rules, is_wide):
    more = ["rows", "rows", "loop"] if is_wide else []
    kind = rng.choice(["plain", "gather", "rule"] + ["mask", "branch"] * 3 + more)
    k, bar, form = rng.randrange(3), rng.uniform(-0.2, 0.9), rng.randrange(10)
    if kind == "mask":
        return lambda i, y, w: 2 * pir.sin(_with_a_mask(form, y, w, bar))
    if kind == "rows":
        return lambda i, y, w: 2 * pir.sin(_side_by_side(form, y, w, bar))
    if kind == "loop":
        return lambda i, y, w: pir.fori_loop(0, k + 1, lambda j, u: (pir.sin(u * w + j),), (y,))[0]
    if kind == "branch" and depth:
        yes, no = (_block(rng, depth - 1, has_rules, is_wide, rng.randrange(3)) for _ in range(2))
        test = (lambda i, y: y[k] > bar) if form else (lambda i, y: i % 2 == 0)
        return lambda i, y, w: pir.cond(test(i, y), lambda: yes(i, y, w), lambda: no(i, y, w))
    if kind == "gather":
        return lambda i, y, w: pir.cos(y * w[pir.argmax(y)] + w[(i + k) % 3])
    if kind == "rule" and has_rules:
        return lambda i, y, w: softened(y + w)
    return lambda i, y, w: pir.sin(y * w + bar)


def _block(rng, depth, has_rules, is_wide, length):
    statements = [_statement(rng, depth, has_rules, is_wide) for _ in range(length)]

    def body(i, y, w):
        for statement in statements:
            y = statement(i, y, w)
        return y

    return body


def random_body(seed, has_rules=True, is_wide=False):
    """A wide one also holds counted loops, and rows that must lie side by side."""
    rng = random.Random(seed)
    return _block(rng, 2, has_rules, is_wide, rng.randint(2, 4))
