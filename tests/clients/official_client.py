"""Drive a server with the official Python SDK, and print what came back as JSON.

Usage: official_client.py MODE CALLS COMMAND...   where CALLS is a JSON list of [tool, arguments].
"""

import asyncio
import json
import os
import sys

from mcp import Client, StdioServerParameters


async def main(mode: str, calls: str, command: str, *arguments: str) -> None:
    server = StdioServerParameters(command=command, args=list(arguments), env=dict(os.environ))
    async with Client(server, mode=mode) as client:
        tools = [tool.name for tool in (await client.list_tools()).tools]
        results = [await client.call_tool(*call) for call in json.loads(calls)]
        replies = [[bool(result.is_error), result.content[0].text] for result in results]
        print(json.dumps({"version": client.protocol_version, "tools": tools, "replies": replies}))


asyncio.run(main(*sys.argv[1:]))
