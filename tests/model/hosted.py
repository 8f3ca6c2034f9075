"""The rules of hosted providers that speak chat completions, beyond those of the protocol.

Each is a `judge` for the scripted provider. They follow the providers' documentation and their users' reports.
"""

import json

from tests.model.scripted import THOUGHT


def error(status, message, **fields):
    """The script that answers with an error."""
    return f"error {status} {json.dumps({'message': message, **fields})}"


def _calls_this_turn(request):
    messages = request.body["messages"]
    start = max(place for place, message in enumerate(messages) if message["role"] == "user")
    return [message for message in messages[start:] if message.get("tool_calls")]


def deepseek(request):
    if any(message.images for message in request.messages):
        return error(400, "Failed to deserialize the JSON body: unknown variant `image_url`, expected `text`")
    if any(message["role"] == "developer" for message in request.body["messages"]):
        return error(400, "Failed to deserialize the JSON body: unknown variant `developer`")
    if any(message.get("reasoning_content") != THOUGHT for message in _calls_this_turn(request)):
        return error(400, "The `reasoning_content` in the thinking mode must be passed back to the API.")


def moonshotai(request):
    if any(not message.get("reasoning_content") for message in _calls_this_turn(request)):
        return error(400, "thinking is enabled but reasoning_content is missing in assistant tool call message")
    if any(each.role == "assistant" and not (each.text or each.calls) for each in request.messages):
        return error(400, "Invalid request: the message with role 'assistant' must not be empty")


def openrouter(request):
    """For a model that reads only text, and whose upstream provider takes 20,000 characters."""
    if any(message.images for message in request.messages):
        return error(404, "No endpoints found that support image input", code=404)
    if size(request) > 20_000:
        raw = json.dumps({"error": {"message": "This model's maximum context length is 5000 tokens."}})
        return error(400, "Provider returned error", code=400, metadata={"raw": raw, "provider_name": "Upstream"})


def size(request):
    return sum(len(message.text) for message in request.messages)


# By pydantic-ai's name: a model of the provider, its rules, and the form of its calls' ids.
HOSTED = {
    "deepseek": ("deepseek-reasoner", deepseek, "call_0{index}_{messages}"),
    "moonshotai": ("kimi-k2-thinking", moonshotai, "functions.{name}:{index}"),
    "openrouter": ("meta-llama/llama-3.3-70b-instruct", openrouter, "call_{messages}_{index}"),
}
