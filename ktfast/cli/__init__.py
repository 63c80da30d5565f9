"""The `ktfast` command. PyTorch and pandas load only once a command needs them."""

import io
import os
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from ktfast.cli.arguments import build_parser
from ktfast.errors import KtfastError, KtfastWarning


@contextmanager
def _plain_notes() -> Iterator[None]:
    """Prints each of our warnings once, as its text alone."""
    shown, show_others = set(), warnings.showwarning

    def show(message: Warning | str, category: type[Warning], *where: Any, **more: Any) -> None:
        if not issubclass(category, KtfastWarning):
            show_others(message, category, *where, **more)
        elif str(message) not in shown:
            shown.add(str(message))
            print(message, file=sys.stderr, flush=True)

    with warnings.catch_warnings():
        warnings.simplefilter("always", KtfastWarning)
        warnings.showwarning = show
        yield


def main(argv: Sequence[str] | None = None) -> int:
    arguments = build_parser().parse_args(argv)
    named = [getattr(arguments, "model", None) or "", *getattr(arguments, "models", [])]
    if any(":" in each for each in named):  # as `python -m ktfast` would find it
        sys.path.append(os.getcwd())
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    try:
        from ktfast.cli import commands

        with _plain_notes():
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
