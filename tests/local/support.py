import os

import psutil

from tidings.local.ports import Port


def clean_environment(**settings):
    """The caller's own Tidings settings and proxies stay out of a test."""
    kept = {
        name: value
        for name, value in os.environ.items()
        if name == "TIDINGS_CACHE_DIR" or not name.upper().startswith("TIDINGS_")
    }
    return kept | {"no_proxy": "127.0.0.1"} | {name: str(value) for name, value in settings.items()}


def free_port():
    port = Port()
    port.release()
    return port.number


def processes_in(directory):
    """Every live process that works there, whoever its parent now is."""
    return [
        process
        for process in psutil.process_iter(["cwd", "name"])
        if (process.info["cwd"] or "").startswith(str(directory.resolve()))
    ]


def listening_addresses(processes):
    return {
        connection.laddr.ip
        for process in processes
        for connection in process.net_connections("tcp")
        if connection.status == psutil.CONN_LISTEN
    }
