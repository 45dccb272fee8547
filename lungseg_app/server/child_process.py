"""A command that a server started must not outlive it."""

import os
import threading

CHILD = "LUNGSEG_CHILD"


def end_with_parent() -> None:
    """The server holds the other end of the standard input, which closes however the server ends."""

    def watch() -> None:
        os.read(0, 1)
        os._exit(1)

    if os.environ.get(CHILD):
        threading.Thread(target=watch, daemon=True).start()
