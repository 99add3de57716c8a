"""Events on their way to the catalog, and the ledger of what it has accepted."""
