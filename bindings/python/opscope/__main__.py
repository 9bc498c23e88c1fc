"""The `opscope` command, which the wheel installs. `python -m opscope` runs it too."""

import signal
import sys

from . import _native


def main() -> int:
    # Python's handler would keep a Ctrl-C waiting until the command had ended.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    # Python ignores this signal, and the programs that the command runs would inherit that.
    if hasattr(signal, "SIGXFSZ"):
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    # With `-m`, a folder named opscope in the working directory would be taken for the package.
    again = (
        [sys.executable, sys.argv[0]]
        if __name__ != "__main__"
        else [sys.executable, "-m", "opscope"]
    )
    return _native.run_command(again, sys.argv[1:])


if __name__ == "__main__":
    sys.exit(main())
