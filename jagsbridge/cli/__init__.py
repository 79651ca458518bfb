"""The command line: arguments in, text out."""

import os
import sys
import warnings
from collections.abc import Sequence

from jagsbridge.cli.commands import COMMANDS, parsed
from jagsbridge.errors import IS_COMMAND_LINE, JagsBridgeError


def main(argv: Sequence[str] | None = None) -> int:
    """Run the `jagsbridge` command. `jagsbridge --help` lists what it can do.

    Parameters
    ----------
    argv : list of str, optional
        The arguments. By default, those of the command line.

    Returns
    -------
    int
        The exit status: 0 when done, 1 after an error, 130 if interrupted, and 141 if the reader of the
        output closed it.

    Examples
    --------
    >>> import jagsbridge as jb
    >>> from jagsbridge.cli import main
    >>> jb.example_data("regression").to_csv("data.csv", index=False)
    >>> main(["check", str(jb.example_model("regression")), "data.csv"])
    The model and the data pass every check.
    0
    """
    arguments = parsed(argv)
    token = IS_COMMAND_LINE.set(True)
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: print(f"Warning: {message}", file=sys.stderr)
        try:
            COMMANDS[arguments.command](arguments)
            sys.stdout.flush()
        except BrokenPipeError:
            # The reader, such as `head`, has had enough. Python would complain again as it exits.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return 141
        except (JagsBridgeError, ValueError, OSError, MemoryError) as error:
            print(f"{type(error).__name__}: {error}", file=sys.stderr)
            return 1
        except KeyboardInterrupt:
            print("Interrupted.", file=sys.stderr)
            return 130
        finally:
            IS_COMMAND_LINE.reset(token)
    return 0
