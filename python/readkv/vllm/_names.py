"""The names by which users select and configure ReadKV in vLLM."""

#: The value of --attention-backend.
NAME = "READKV"
#: The key in vLLM's additional_config.
SECTION = "readkv"
