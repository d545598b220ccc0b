"""Finding, loading and fingerprinting plugins."""
