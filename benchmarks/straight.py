"""Programs without loops from many fields, in odd sizes and both float types."""

from cases import Case, gaussian


def option_prices(m, rng):
    """A closed formula over 200,000 options, with its sensitivities."""

    def fn(spot, sigma, strike, years):
        spread = sigma * m.sqrt(years)
        d = (m.log(spot / strike) + 0.03 * years) / spread + spread / 2
        up, down = (0.5 + 0.5 * m.tanh(0.8 * x) for x in (d, d - spread))
        return m.sum(spot * up - strike * m.exp(-0.03 * years) * down)

    return Case(fn, tuple(rng.uniform(0.5, 2, (4, 200_000))), (0, 1))


def batch_norm(m, rng):
    """Batch normalisation and a rectifier over 1,000x300, with gradients."""

    def fn(x, scale, shift):
        centred = x - m.mean(x, axis=0, keepdims=True)
        y = (
            centred / m.sqrt(m.mean(centred * centred, axis=0, keepdims=True) + 1e-5) * scale
            + shift
        )
        return m.sum(m.where(y > 0, y, 0.01 * y) * m.sin(shift))

    return Case(fn, (gaussian(rng, (1000, 300)), *gaussian(rng, (2, 300))), (0, 1, 2))


def kernel_density(m, rng):
    """The density of 900 points in three dimensions at 700 others; forward only."""

    def fn(points, places):
        apart = places[:, None, :] - points[None, :, :]
        return m.mean(m.exp(-2 * m.sum(apart * apart, axis=-1)), axis=1)

    return Case(fn, (gaussian(rng, (900, 3)), gaussian(rng, (700, 3))))


def autoencoder(m, rng):
    """Loss and gradients of a 150-67-13-67-150 network on a batch of 333, in float64."""

    def fn(a, b, c, d, x):
        miss = m.tanh(m.tanh(m.tanh(x @ a) @ b) @ c) @ d - x
        return m.mean(miss * miss)

    shapes = [(150, 67), (67, 13), (13, 67), (67, 150), (333, 150)]
    return Case(fn, tuple(gaussian(rng, shape, "float64", 0.2) for shape in shapes), (0, 1, 2, 3))


def sharpen(m, rng):
    """A five-point filter and a tone curve on a 720x1280 image; forward only."""

    def fn(x):
        around = x[:-2, 1:-1] + x[2:, 1:-1] + x[1:-1, :-2] + x[1:-1, 2:]
        return m.sqrt(m.abs(3 * x[1:-1, 1:-1] - 0.5 * around))

    return Case(fn, (gaussian(rng, (720, 1280)),))


PROGRAMS = [option_prices, batch_norm, kernel_density, autoencoder, sharpen]
