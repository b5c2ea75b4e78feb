"""What the three commands share: an error is one line, and no line holds a password."""

import argparse
import logging
import math
import os
import sys
from collections.abc import Callable, Sequence
from typing import NoReturn

from coatprint.errors import CoatprintError, redact


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {_one_line(message)}. See `{self.prog} --help`.\n")


class _Redacting(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return redact(super().format(record))


def _one_line(message: str) -> str:
    return redact(" ".join(message.splitlines()))


def positive(text: str) -> float:
    """An argparse type."""
    if not 0 < float(text) < math.inf:
        raise ValueError(text)
    return float(text)


def execute(
    parser: Parser, arguments: Sequence[str] | None, action: Callable[[argparse.Namespace], None]
) -> int:
    """Run a command and return its exit status."""
    options = parser.parse_args(arguments)
    handler = logging.StreamHandler()
    handler.setFormatter(_Redacting(f"{parser.prog}: %(message)s"))
    logging.basicConfig(handlers=[handler], level=logging.ERROR, force=True)
    for package in ("coatprint", "coatprint_export", "coatprint_training"):
        logging.getLogger(package).setLevel(logging.INFO)
    try:
        action(options)
        sys.stdout.flush()
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # The reader, such as `head`, has seen enough.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except CoatprintError as error:
        message = str(error)
    except OSError as error:
        cause = f"{error.filename}: {error.strerror}" if error.filename else str(error)
        message = f"{cause}. Check the path, its permissions and the disk."
    except ModuleNotFoundError as error:
        if parser.prog == "coatprint":
            raise
        message = f"{error.name} is not installed. Install coatprint with its [cpu,train] extras."
    else:
        return 0
    print(f"{parser.prog}: {_one_line(message)}", file=sys.stderr)
    return 1
