"""The web backend: it signs people in, gives customers their chat tokens, and lets staff approve refunds."""

import contextlib
import logging
from pathlib import Path
from typing import Annotated

import runs
import shop
from fastapi import Body, Depends, FastAPI, HTTPException, Request
from fastapi.responses import FileResponse, JSONResponse
from fastapi.security import HTTPBasic, HTTPBasicCredentials
from fastapi.staticfiles import StaticFiles

from pidd_serve import PiddError

STATIC = Path(__file__).parent / "static"
HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "default-src 'self'; connect-src *; frame-ancestors 'none'",
}


@contextlib.asynccontextmanager
async def lifespan(app: FastAPI):
    async with runs.host:
        yield


app = FastAPI(lifespan=lifespan, openapi_url=None)
app.mount("/static", StaticFiles(directory=STATIC))


@app.middleware("http")
async def add_headers(request: Request, call_next):
    response = await call_next(request)
    response.headers.update(HEADERS)
    return response


@app.exception_handler(PiddError)
async def explain(request: Request, error: PiddError):
    if error.http_status in (400, 404, 409, 410):  # For example, a colleague has already decided otherwise.
        return JSONResponse({"detail": error.message}, error.http_status)
    logging.error("The agents' host failed: %s", error.message)
    return JSONResponse({"detail": "The desk is not available. Please try again."}, 503)


def signed_in(credentials: Annotated[HTTPBasicCredentials, Depends(HTTPBasic())]) -> shop.User:
    """Put your own sign-in here."""
    if user := shop.sign_in(credentials.username, credentials.password):
        return user
    raise HTTPException(401, "Wrong name or password.", {"WWW-Authenticate": "Basic"})


User = Annotated[shop.User, Depends(signed_in)]


def on_the_staff(user: User) -> shop.User:
    if not user.staff:
        raise HTTPException(403, "This is for staff only.")
    return user


Staff = Annotated[shop.User, Depends(on_the_staff)]


@app.get("/")
async def page(user: User):
    return FileResponse(STATIC / ("staff.html" if user.staff else "chat.html"))


# Both routes that change something are PUTs, which another site's page cannot send with a visitor's sign-in.
@app.put("/api/chat")
async def chat(user: User):
    if user.staff:
        raise HTTPException(403, "This is for customers only.")
    return await runs.chat_access(user.id)


@app.get("/api/approvals")
async def approvals(user: Staff):
    return await runs.approvals()


@app.put("/api/approvals/{run}/{ask_id}", status_code=204)
async def decide(user: Staff, run: str, ask_id: str, answer: Annotated[str, Body(embed=True)]):
    await runs.decide(run, ask_id, answer, user.name)
