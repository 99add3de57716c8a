"""Questions about a name or a tag: what it reaches, and where it comes from."""
