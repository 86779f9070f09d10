"""Takes the home's lock before loading the rest, so that a second server fails fast."""

import argparse
import sys
from pathlib import Path

from qherd.home import ALREADY_RUNNING, Home
from qherd.model.errors import QherdError
from qherd.server.lock import AlreadyRunning, hold_home


def main() -> int:
    parser = argparse.ArgumentParser(prog="qherd serve")
    parser.add_argument("--port", type=int)
    parser.add_argument("--background", action="store_true")
    parser.add_argument("--idle-exit", type=float, default=1800, metavar="SECONDS")
    parser.add_argument("--again", action="store_true", help="It has just lost the lead.")
    parser.add_argument("--restore", type=Path, metavar="FILE", help="Do that, and do not serve.")
    options = parser.parse_args()
    home = Home()
    try:
        with hold_home(home, displace_background=not (options.background or options.restore)):
            if options.restore:
                from qherd.server.restore import restore

                restore(home, options.restore)
            else:
                from qherd.server.lifecycle import serve

                serve(home, options.port, options.idle_exit if options.background else None)
    except QherdError as error:
        print(f"qherd: {error}", file=sys.stderr)
        return ALREADY_RUNNING if isinstance(error, AlreadyRunning) else 1
    except KeyboardInterrupt:
        return 130
    return 0


sys.exit(main())
