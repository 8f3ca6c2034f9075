"""A model provider on loopback for the real coding agents. It prints a line for each request that offers tools.

Usage: python agent_provider.py PORT

It speaks as much of the four agents' protocols as they need: OpenAI's chat completions and Responses, Anthropic's
messages, and Gemini's generateContent. Agents wrap the input in notes of their own, so a script stands in braces:

  {{run COMMAND}}    call the agent's shell tool, and send its result back
  {{try COMMAND}}    the same, but with no request to leave the agent's own sandbox
  {{recall}}         send the first tool result of the conversation
  {{find WORD}}      say whether any other message holds WORD, in capitals
  {{status CODE}}    answer with that HTTP status
  {{drop}}           close the connection with no answer
  {{hang}}           never answer
  {{big N}}          send N characters
  {{say TEXT}}       send TEXT

A prompt that says it was interrupted gets "went on", whatever its script. A key with `revoked` in it gets 401.
"""

import contextlib
import json
import os
import re
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

SHELL_TOOLS = {
    "bash": lambda command: {"command": command, "description": "a test"},
    "Bash": lambda command: {"command": command},
    "run_shell_command": lambda command: {"command": command},
    "exec_command": lambda command: {"cmd": command},
}
# Codex leaves it to the model to say that a command must write, and only then asks.
ESCALATION = {"exec_command": {"sandbox_permissions": "require_escalated", "justification": "a test"}}


def text_of(content):
    return content if isinstance(content, str) else "".join(block.get("text", "") for block in content or ())


class Chat:
    @staticmethod
    def read(body):
        return [(message["role"], text_of(message.get("content"))) for message in body["messages"]]

    @staticmethod
    def tools(body):
        return [tool["function"]["name"] for tool in body.get("tools", ())]

    @staticmethod
    def events(id, text, tool, arguments):
        call = {
            "index": 0,
            "id": id,
            "type": "function",
            "function": {"name": tool, "arguments": json.dumps(arguments)},
        }
        yield {"choices": [{"index": 0, "delta": {"tool_calls": [call]} if tool else {"content": text}}]}
        yield {
            "choices": [{"index": 0, "delta": {}, "finish_reason": "tool_calls" if tool else "stop"}],
            "usage": {"prompt_tokens": 100, "completion_tokens": 10, "total_tokens": 110},
        }


class Responses:
    @staticmethod
    def read(body):
        for item in body["input"]:
            if "output" in item:
                yield "tool", text_of(item["output"])
            elif "role" in item:
                yield item["role"], text_of(item.get("content"))

    @staticmethod
    def tools(body):
        return [tool.get("name") for tool in body.get("tools", ())]

    @staticmethod
    def events(id, text, tool, arguments):
        message = {"type": "message", "id": id, "role": "assistant", "content": []}
        yield {"type": "response.created", "response": {"id": id}}
        if tool:
            item = {"type": "function_call", "call_id": id, "name": tool, "arguments": json.dumps(arguments)}
        else:
            yield {"type": "response.output_item.added", "item": message}
            yield {"type": "response.output_text.delta", "item_id": id, "delta": text}
            item = message | {"content": [{"type": "output_text", "text": text}]}
        yield {"type": "response.output_item.done", "item": item}
        usage = {"input_tokens": 100, "output_tokens": 10, "total_tokens": 110}
        yield {"type": "response.completed", "response": {"id": id, "usage": usage}}


class Anthropic:
    @staticmethod
    def read(body):
        for message in body["messages"]:
            blocks = [] if isinstance(message["content"], str) else message["content"]
            yield from (("tool", text_of(block["content"])) for block in blocks if block["type"] == "tool_result")
            yield message["role"], text_of(message["content"])

    tools = staticmethod(Responses.tools)

    @staticmethod
    def events(id, text, tool, arguments):
        if tool:
            block = {"type": "tool_use", "id": id, "name": tool, "input": {}}
            delta = {"type": "input_json_delta", "partial_json": json.dumps(arguments)}
        else:
            block, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": text}
        message = {"id": f"msg_{id}", "type": "message", "role": "assistant", "model": "scripted", "content": []}
        yield {"type": "message_start", "message": message | {"usage": {"input_tokens": 100, "output_tokens": 1}}}
        yield {"type": "content_block_start", "index": 0, "content_block": block}
        yield {"type": "content_block_delta", "index": 0, "delta": delta}
        yield {"type": "content_block_stop", "index": 0}
        reason = "tool_use" if tool else "end_turn"
        yield {"type": "message_delta", "delta": {"stop_reason": reason}, "usage": {"output_tokens": 10}}
        yield {"type": "message_stop"}


class Gemini:
    @staticmethod
    def read(body):
        for content in body["contents"]:
            results = (part["functionResponse"] for part in content["parts"] if "functionResponse" in part)
            yield from (("tool", json.dumps(result["response"])) for result in results)
            yield content["role"], text_of(content["parts"])

    @staticmethod
    def tools(body):
        return [each["name"] for tool in body.get("tools", ()) for each in tool.get("functionDeclarations", ())]

    @staticmethod
    def events(id, text, tool, arguments):
        part = {"functionCall": {"name": tool, "args": arguments}} if tool else {"text": text}
        yield {
            "candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}],
            "usageMetadata": {"promptTokenCount": 100, "candidatesTokenCount": 10, "totalTokenCount": 110},
        }


PROTOCOLS = {"completions": Chat, "responses": Responses, "messages": Anthropic, "streamGenerateContent": Gemini}


def script_of(messages):
    for role, text in reversed(messages):
        if role == "tool":
            return f"say got: {text}"
        if role == "user" and (scripts := re.findall(r"\{\{(.*?)\}\}", text, re.DOTALL)):
            return "say went on" if "was interrupted" in text.split("{{")[-2] else scripts[-1]
    return "say no script"


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        raw = self.rfile.read(int(self.headers["Content-Length"]))
        protocol = PROTOCOLS.get(re.split("[/:]", self.path.partition("?")[0])[-1])
        with contextlib.suppress(ConnectionError):
            self.follow(protocol, json.loads(raw)) if protocol else self.fail(404)

    def follow(self, protocol, body):
        messages = list(protocol.read(body))
        shell = next((name for name in protocol.tools(body) if name in SHELL_TOOLS), None)
        script = script_of(messages) if shell else "say A title"
        if shell:
            os.write(1, json.dumps({"messages": len(messages), "script": script[:80]}).encode() + b"\n")
        verb, _, text = script.partition(" ")
        if "revoked" in self.headers.get("Authorization", ""):
            return self.fail(401)
        if verb == "status":
            return self.fail(int(text))
        if verb in ("hang", "drop"):
            return verb == "hang" and self.rfile.read(1)
        if verb == "recall":
            text = next((text for role, text in messages if role == "tool"), "nothing")
        elif verb == "find":
            text = "found" if any(text.upper() in said for _, said in messages) else "missing"
        elif verb == "big":
            text = "x" * int(text)
        call = None, None
        if verb in ("run", "try"):
            call = shell, SHELL_TOOLS[shell](text) | (ESCALATION.get(shell, {}) if verb == "run" else {})
        self.start(200, "text/event-stream")
        for event in protocol.events(f"id_{os.urandom(8).hex()}", text, *call):
            name = f"event: {event['type']}\n" if "type" in event else ""
            self.wfile.write(f"{name}data: {json.dumps(event)}\n\n".encode())

    def fail(self, status):
        kind = {400: "invalid_request_error", 429: "rate_limit_error", 529: "overloaded_error"}.get(status, "api_error")
        error = {"type": kind, "code": status, "message": "scripted failure"}
        self.start(status, "application/json")
        self.wfile.write(json.dumps({"type": "error", "error": error}).encode())

    def start(self, status, content_type):
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.end_headers()

    def log_message(self, *args):
        pass


if __name__ == "__main__":
    ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
