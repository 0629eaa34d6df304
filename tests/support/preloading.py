"""What the fork server does once, so that its forks need not. None of it depends on their settings."""

import importlib
import pkgutil
import ssl
from contextlib import redirect_stdout, suppress
from functools import cache

import typer.main

import gateway.app
from shared.model.errors import SetupError
from shared.settings import Section, load
from tidings import cli

PACKAGES = ("shared", "gateway", "worker", "tidings.commands", "tidings.client")
MODULES = (
    "tidings.cli",
    "tidings.wiring",
    "alembic.config",
    "anyio._backends._asyncio",
    "encodings.idna",
    "sqlalchemy.dialects.postgresql.asyncpg",
    "uvicorn.lifespan.off",
)


def preload():
    _import_everything()
    _build_once()
    _fill_caches()


def _import_everything():
    for package in PACKAGES:
        for module in pkgutil.walk_packages(importlib.import_module(package).__path__, f"{package}."):
            importlib.import_module(module.name)
    for name in MODULES:
        importlib.import_module(name)


def _build_once():
    gateway.app.create_api = cache(gateway.app.create_api)
    gateway.app.create_api()
    typer.main.get_command = cache(typer.main.get_command)
    with suppress(SystemExit), redirect_stdout(None):
        typer.main.get_command(cli.app)(["worker", "--port=1", "--help"])


def _fill_caches():
    """Those of OpenSSL, `typing` and `abc`. The results are dropped."""
    ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    sections = Section.__subclasses__()
    for section in sections:
        sections += section.__subclasses__()
        with suppress(SetupError):
            load(section)
