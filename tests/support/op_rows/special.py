import numpy as np
from scipy import special

from tests.support.op_rows import FLOATS, Case, Drawn, Row, unary

UNIT, POSITIVE, ANY, ORDER = (0.1, 0.9), (0.3, 5), (-2, 2), np.float32(1.5)
_DOMAINS = {
    "j0 j1 i0 i1 i0e i1e erfcx erfi dawsn log_ndtr gammasgn": [ANY],
    "y0 y1 k0 k1 k0e k1e gamma rgamma gammaln psi entr": [POSITIVE],
    "erfinv erfcinv ndtri logit": [UNIT],
    "ndtri_exp": [(-5, -0.2)],
    "xlogy xlog1py rel_entr beta betaln poch gammainc gammaincc": [POSITIVE, POSITIVE],
    "binom": [(3, 9), (0.3, 3)],
    "gammaincinv gammainccinv": [POSITIVE, UNIT],
    "betainc betaincc betaincinv": [POSITIVE, POSITIVE, UNIT],
}

ROWS = [
    *(
        Row(name, getattr(special, name), [Case(*(Drawn((13,), *x) for x in domains))], FLOATS[:2])
        for names, domains in _DOMAINS.items()
        for name in names.split()
    ),
    *(
        Row(name, getattr(special, name), [Case(ORDER, Drawn((13,), *POSITIVE))], FLOATS[:2])
        for name in ("jv", "yv", "iv", "ive", "kv", "kve")
    ),
    Row(
        "polygamma",
        lambda x, n: special.polygamma(n, x),
        [Case(Drawn((13,), *POSITIVE), n=1), Case(Drawn((), -0.7, -0.3), n=2)],
        FLOATS[:1],
        native=False,
    ),
    unary("cbrt", np.cbrt),
]
for _row in ROWS:  # the second derivatives of these call the kernel of `polygamma`
    _row.native &= not any(
        family in _row.op for family in ("gamma", "psi", "beta", "binom", "poch")
    )
