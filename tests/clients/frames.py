import asyncio

import httpx

from pidd_serve.client.events import sse_frames


def frames_in(chunks):
    """What the client reads in a stream that comes in these pieces, as `(event, data, id)`."""

    async def body():
        for chunk in chunks:
            yield chunk

    async def read():
        response = httpx.Response(200, headers={"content-type": "text/event-stream"}, content=body())
        return [(frame.event, frame.data, frame.id) async for frame in sse_frames(response)]

    return asyncio.run(read())
