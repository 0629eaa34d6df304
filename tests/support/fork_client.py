"""`fork_client.py SOCKET PID_DESCRIPTOR MODULE ARGUMENT...` acts like `python -m MODULE`, through fork_server.py.

It writes the fork's pid to that descriptor, unless it is `-`. Killing this process kills the fork.
"""

# The C modules, since `socket` and `signal` would treble the time that this takes to start.
import _signal
import _socket
import marshal
import os
import sys

path, pid_descriptor, *arguments = sys.argv[1:]
connection = _socket.socket(_socket.AF_UNIX)
connection.connect(path)
streams = b"".join(number.to_bytes(4, sys.byteorder) for number in range(3))
connection.sendmsg([b"."], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, streams)])
connection.sendall(marshal.dumps((arguments, dict(os.environ), os.getcwd())))  # noqa: PTH109
with os.fdopen(connection.detach(), "rb") as replies:
    pid = int(replies.readline())
    if pid_descriptor != "-":
        os.write(int(pid_descriptor), b"%d" % pid)
    code = int(replies.readline())
if code < 0:
    if code != -_signal.SIGKILL:
        _signal.signal(-code, _signal.SIG_DFL)
    os.kill(os.getpid(), -code)
os._exit(code)
