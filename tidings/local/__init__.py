"""Private RabbitMQ, PostgreSQL and Mailpit servers on loopback, for `tidings dev` and the tests."""

from importlib.util import find_spec

from shared.model.errors import SetupError

if not (find_spec("rattler") and find_spec("psutil")):
    raise SetupError(
        "the local servers need the `local` extra. Install Tidings again with it: "
        "in a checkout, `pip install '.[local]'`; from a wheel or git, `pip install 'tidings[local] @ URL'`"
    )
