"""`guardian PID SIGNAL` ends that process when standard input closes, as it does when our parent is killed.

Linux's parent-death signal would not do: it fires when the starting thread ends, and reaches one process.
"""

import sys
from contextlib import suppress

import psutil

from tidings.local import tree

if __name__ == "__main__":
    with suppress(psutil.NoSuchProcess):
        ward = psutil.Process(int(sys.argv[1]))
        sys.stdin.read()
        tree.end(ward, int(sys.argv[2]), patience=3)
