"""A server in this process, and its state file."""

import json
import os

from rubick_opt.serving.server import Server
from rubick_opt.serving.state_file import StateFile

from support import job, node

CLUSTER = {"nodes": [node("a", 4), node("b", 4)], "jobs": [job("old", 4, ["a"])]}


def ask(server, op, now=None, **fields):
    request = {"op": op, **fields} | ({} if now is None else {"now_seconds": now})
    return json.loads(server.reply_to(json.dumps(request).encode()))


def state_of(server):
    return server.reply_to(b'{"op": "state"}')


def started(path=None, **options):
    server = Server(None, path and StateFile(path), **options)
    assert ask(server, "sync", 0, snapshot=CLUSTER)["ok"]
    return server


def recovered(path, content=None, **options):
    copy = path.with_name(os.urandom(8).hex())
    copy.write_bytes(path.read_bytes() if content is None else content)
    return Server(None, StateFile(copy), **options)
