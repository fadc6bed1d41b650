"""Runs tool calls through the official MCP client, and prints what came back as JSON."""

import asyncio
import json
import ssl
import sys

import httpx2
from mcp import Client, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client


def transport(server):
    if "command" in server:
        return StdioServerParameters(**server)
    tls = ssl.create_default_context(cafile=server["ca"])
    tls.load_cert_chain(server["cert"], server["key"])
    http = httpx2.AsyncClient(verify=tls, headers=server["headers"], trust_env=False, timeout=60)
    return streamable_http_client(server["url"], http_client=http)


async def main(server, mode, calls):
    async with Client(transport(server), mode=mode) as client:
        listed = (await client.list_tools()).tools
        tools = {tool.name: tool.model_dump(by_alias=True) for tool in listed}
        results = []
        for name, arguments in calls:
            result = await client.call_tool(name, arguments)
            text = result.content[0].text
            if not result.is_error:
                assert json.loads(text) == result.structured_content
            results.append({"error": text} if result.is_error else result.structured_content)
        print(json.dumps({"tools": tools, "results": results, "instructions": client.instructions}))


asyncio.run(main(**json.loads(sys.argv[1])))
