"""Secrets, and their removal from all that this process writes.

A secret is known by its value (`known.py`), or by where it stands in a URL or a statement (`passwords.py`).
"""
