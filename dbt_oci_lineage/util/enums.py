"""Enums that are text wherever they are stored or shown."""

from enum import Enum


class StrEnum(str, Enum):
    """As in the standard library from Python 3.11."""

    __str__ = str.__str__


class EventType(StrEnum):
    START = "START"
    RUNNING = "RUNNING"
    COMPLETE = "COMPLETE"
    FAIL = "FAIL"
    ABORT = "ABORT"
    OTHER = "OTHER"
