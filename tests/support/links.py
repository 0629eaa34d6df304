from types import SimpleNamespace

from shared.channels.links import Links


def unsubscribe_token(keys, opt_out):
    return Links(SimpleNamespace(keys=keys, public_url=None)).token(opt_out)
