"""Agents under `TestRun`, for the tests of their Python side."""

from pidd_serve import Lanes, ModelAgent, Turns
from tests.model.given import CHAT


def served(fn, failures=0):
    return Turns(fn, replay=True, lanes=Lanes(failures=failures, failure_delay=(0, 0), restart_backoff=0))


def with_tools(*tools, **options):
    return served(ModelAgent(CHAT, tools=tools, **options))


def messages(run):
    return [entry["model"][0] for entry in run.entries() if "model" in entry]


def results(run):
    """Whether each tool call in the journal failed, and its text."""
    return [(each["isError"], each["content"][0]["text"]) for each in messages(run) if each["role"] == "toolResult"]


def questions(outcome):
    assert outcome["state"] == "waiting", outcome
    return [ask["question"] for ask in outcome["asks"]]


def lines(*scripts):
    return "\n".join(scripts)
