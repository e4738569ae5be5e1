"""`python scraping_vllm.py JOURNAL VLLM ARGUMENT...` runs the real vLLM behind a relay.

Before the first request of each pass (which has a new cache salt), and whenever the product reads the counters, the
relay writes vLLM's own `/metrics` to the journal. Tests compare stored counts with these, parsed without the product.
"""

import asyncio
import contextlib
import json
import os
import re
import socket
import sys
import urllib.request
from pathlib import Path

journal, *command = sys.argv[1:]
if "serve" not in command:
    os.execv(command[0], command)
with socket.socket() as probe:
    probe.bind(("127.0.0.1", 0))
    inner = probe.getsockname()[1]
at = command.index("--port") + 1
outer, command[at] = int(command[at]), str(inner)
salts = set()
direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def scrape(label):
    text = direct.open(f"http://127.0.0.1:{inner}/metrics").read().decode()
    with Path(journal).open("a") as file:
        print(json.dumps({"port": outer, "before": label, "metrics": text}), file=file)


async def pump(reader, writer, watch):
    with contextlib.suppress(OSError), contextlib.closing(writer):
        while data := await reader.read(2**20):
            if watch and (salt := re.search(rb'"cache_salt":"(\w+)"', data)) and salt[1] not in salts:
                salts.add(salt[1])
                scrape("pass")
            elif watch and data.startswith(b"GET /metrics"):
                scrape("reading")
            writer.write(data)


async def relay(reader, writer):
    with contextlib.suppress(OSError), contextlib.closing(writer):
        from_engine, to_engine = await asyncio.open_connection("127.0.0.1", inner)
        await asyncio.gather(pump(reader, to_engine, True), pump(from_engine, writer, False))


async def main():
    await asyncio.start_server(relay, "127.0.0.1", outer)
    sys.exit(await (await asyncio.create_subprocess_exec(*command)).wait())


asyncio.run(main())
