"""Progress bars, which show only on a terminal."""

import threading
from functools import partial

from tqdm import tqdm

# Its own lock is shared between processes, and starts one more to watch over it.
tqdm.set_lock(threading.RLock())
progress = partial(tqdm, disable=None, leave=False)
