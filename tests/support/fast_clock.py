"""Runs `tidings` on a host whose clock is five minutes fast."""

import time

_time, _time_ns = time.time, time.time_ns
time.time = lambda: _time() + 300
time.time_ns = lambda: _time_ns() + 300 * 10**9

if __name__ == "__main__":
    from tidings.cli import main

    main()
