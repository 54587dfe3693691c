"""`readkv bench`: times attention beside its baselines. docs/commands.md gives the method."""
