"""The `readkv` command and the tools that it runs."""
