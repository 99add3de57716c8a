"""Enums that are text wherever they are stored or shown."""

from enum import Enum


class StrEnum(str, Enum):
    """A stand-in for the standard library's class, which Python 3.10 lacks."""

    __str__ = str.__str__


class EventType(StrEnum):
    START = "START"
    RUNNING = "RUNNING"
    COMPLETE = "COMPLETE"
    FAIL = "FAIL"
    ABORT = "ABORT"
    OTHER = "OTHER"
