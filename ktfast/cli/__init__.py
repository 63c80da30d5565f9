"""The `ktfast` command. PyTorch and pandas load only once a command needs them."""

import io
import os
import sys
from collections.abc import Sequence

from ktfast.cli.arguments import build_parser
from ktfast.errors import KtfastError


def main(argv: Sequence[str] | None = None) -> int:
    arguments = build_parser().parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    try:
        from ktfast.cli import commands

        getattr(commands, arguments.command)(arguments)
        sys.stdout.flush()
    except KtfastError as error:
        print(f"ktfast: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("ktfast: interrupted", file=sys.stderr)
        return 130
    except BrokenPipeError:  # as with `| head`; Python must not flush again on exit
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    return 0
