"""The functions of NumPy and SciPy on traced values, by their own names and with their signatures.

Each is what its namesake's manual describes. They only ever build ops, so they may call each other
by NumPy's names. `dispatch.py` registers them.
"""

from pir.frontend.library import dispatch
