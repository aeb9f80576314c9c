"""The ops. Importing a dialect registers them."""

from pir.dialects import builtin, cf, debug, pd_kernel, pd_kernel_checks, pd_op

__all__ = ["builtin", "cf", "debug", "pd_kernel", "pd_kernel_checks", "pd_op"]
