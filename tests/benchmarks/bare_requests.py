"""The floor: only the requests, over 64 connections of the standard library. python bare_requests.py URL COUNT"""

import asyncio
import json
import re
import sys
from urllib.parse import urlsplit


async def lane(url, numbers):
    reader, writer = await asyncio.open_connection(url.hostname, url.port)
    for number in numbers:
        body = json.dumps({"model": "mock", "messages": [{"role": "user", "content": f"thing {number}"}]}).encode()
        writer.write(b"POST /v1/chat/completions HTTP/1.1\r\ncontent-length: %d\r\n\r\n%s" % (len(body), body))
        size = int(re.search(rb"content-length: (\d+)", await reader.readuntil(b"\r\n\r\n"))[1])
        assert json.loads(await reader.readexactly(size))["choices"][0]["message"]["content"] == str(number)
    writer.close()


async def main(url, count):
    numbers = iter(range(int(count)))
    await asyncio.gather(*(lane(urlsplit(url), numbers) for _ in range(64)))


asyncio.run(main(*sys.argv[1:]))
