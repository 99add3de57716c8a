"""The only code that knows OCI: signing in, the outbox and delivery."""
