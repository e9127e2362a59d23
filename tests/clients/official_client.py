"""Drive a server with the official Python SDK, and print what came back as JSON.

Usage: official_client.py MODE CALLS COMMAND...   where CALLS is a JSON list of [tool, arguments].
Its user approves whatever they are asked.
"""

import asyncio
import json
import os
import sys

from mcp import Client, StdioServerParameters, types


async def main(mode, calls, command, *arguments):
    questions = []

    async def approve(_context, question):
        questions.append(question.message)
        return types.ElicitResult(action="accept", content={"approve": True})

    server = StdioServerParameters(command=command, args=list(arguments), env=dict(os.environ))
    async with Client(server, mode=mode, elicitation_callback=approve) as client:
        tools = [tool.name for tool in (await client.list_tools()).tools]
        results = [await client.call_tool(*call) for call in json.loads(calls)]
        replies = [[bool(result.is_error), result.content[0].text] for result in results]
        seen = {"tools": tools, "replies": replies, "questions": questions}
        print(json.dumps({"version": client.protocol_version, **seen}))


asyncio.run(main(*sys.argv[1:]))
