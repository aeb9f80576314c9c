"""The `pir` command: its arguments and exit status. `commands.py` does the work."""

from __future__ import annotations

import os
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Sequence
from functools import partial

from pir.cli import commands
from pir.core.diagnostics.errors import Error

_COMMANDS = (commands.show, commands.opt, commands.run, commands.convert)


def _parser_of(command: Callable[[Namespace], None]) -> ArgumentParser:
    parser = ArgumentParser(f"pir {command.__name__}", description=command.__doc__)
    add = parser.add_argument
    add_output = partial(add, "-o", "--output", metavar="FILE", default="-")
    about_file = "a pir file, IR text or Paddle's model.json; - reads standard input"
    add("file", help=about_file, default="-", nargs="?" if command is commands.opt else None)
    add("--weights", metavar="FILE", help="Paddle's .pdiparams, if it is not beside the model")
    if command is commands.show:
        add("-s", "--summary", action="store_true", help="list inputs, outputs, parameters and ops")
    elif command is commands.opt:
        add("-p", "--passes", default="", help="a pipeline, such as cse,dce")
        add_output(help="save the result instead of printing it")
        add("--print-each", action="store_true", help="print the IR after each pass, to stderr")
        add("--verify-each", action="store_true", help="verify the IR after each pass")
        add("--timing", action="store_true", help="print each pass's counts and time, to stderr")
    elif command is commands.run:
        add("feeds", nargs="*", default=[], help="NAME=FILE.npy, NAME=[1,2] or FILE.npz")
        add_output(help="save the results as .npz, or one as .npy")
        add("--place", default="cpu", help="cpu, cuda or cuda:N")
        add("--generate", action="store_true", help="on CUDA, fuse ops into generated kernels")
        add("--no-native", action="store_true", help="run array kernels, and generate no code")
        add("--profile", action="store_true", help="print where the time goes, to stderr")
        add("--trace", metavar="FILE", help="profile, and save a Chrome trace too")
    else:
        add("output", help="a path that ends in .mlir gets IR text, and any other a pir file")
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status."""
    arguments = sys.argv[1:] if arguments is None else arguments
    by_name = {command.__name__: command for command in _COMMANDS}
    parser = ArgumentParser("pir", description="Read, rewrite, run and convert programs.")
    listed = parser.add_subparsers(dest="command", required=True)
    for name, command in by_name.items():
        listed.add_parser(name, help=command.__doc__, add_help=False)
    # Parsed in two steps, since argparse's subcommands cannot mix options in among the feeds.
    command = by_name[parser.parse_args(arguments[:1]).command]
    options = _parser_of(command).parse_intermixed_args(arguments[1:])
    try:
        command(options)
        sys.stdout.flush()
    except Error as error:
        if error.where.startswith((sys.argv[0], "<frozen runpy>")):  # not raised in user code
            error.where = "pir"
        print(error, file=sys.stderr)
        return 1
    except BrokenPipeError:  # as under `head`; Python would complain again as it exits
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except (MemoryError, OSError) as error:
        print(f"pir: {str(error) or 'out of memory'}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0
