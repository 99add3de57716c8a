"""Questions and answers between the wrapper and the observer. Each side may ask while it waits for an answer."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping
from multiprocessing.connection import Connection
from typing import Any

Handlers = Mapping[str, Callable[..., Any]]


class Channel:
    def __init__(self, connection: Connection) -> None:
        self.connection = connection

    def ask(self, question: str, handlers: Handlers, **arguments: Any) -> Any:
        self.connection.send_bytes(json.dumps({"question": question, "arguments": arguments}).encode())
        return self.wait(handlers)

    def answer(self, value: Any) -> None:
        self.connection.send_bytes(json.dumps({"answer": value}, default=str).encode())

    def wait(self, handlers: Handlers) -> Any:
        """Answer the other side's questions until it sends an answer, and return that."""
        while "question" in (message := json.loads(self.connection.recv_bytes())):
            self.answer(handlers[message["question"]](**message["arguments"]))
        return message["answer"]
