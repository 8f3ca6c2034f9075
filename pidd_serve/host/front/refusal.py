"""What a host that cannot start tells the clients that wait on its inherited socket."""

from __future__ import annotations

from pidd_serve.access.view import view_of
from pidd_serve.errors import PiddError, UnavailableError
from pidd_serve.http.call import Asgi, Call, Message, Receive, Send
from pidd_serve.http.capacity import Capacity
from pidd_serve.http.cors import check_origin
from pidd_serve.http.guard import Guard
from pidd_serve.options import Options


def failed_front(error: PiddError, guard: Guard, options: Options) -> Asgi:
    """Every route answers 503. Only a token that may read is told the cause."""
    capacity = Capacity(options.max_body)

    def refusal(call: Call) -> PiddError:
        if call.scope["path"] == "/health":
            return UnavailableError("The host cannot start. Its log has the cause.")
        grant = guard.verify(call.headers.get(b"authorization"))
        return view_of(grant).error(UnavailableError(f"The host cannot start. {error.message}"))

    async def app(scope: Message, receive: Receive, send: Send) -> None:
        call = Call(capacity, scope, receive, send)
        try:
            if not check_origin(call, guard, b"GET, POST, PUT, DELETE"):
                raise refusal(call)
            await call.reply({})
        except PiddError as refused:
            await call.refuse(refused)
        finally:
            call.close()

    return app
