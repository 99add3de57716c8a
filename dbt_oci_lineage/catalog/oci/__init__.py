"""Calls to OCI: signing in, the clients, policies and the sandbox."""
