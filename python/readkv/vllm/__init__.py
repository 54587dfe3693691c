"""ReadKV as an attention backend of vLLM, selected with `--attention-backend READKV`.

Options go under "readkv", as in `--additional-config '{"readkv": {"stored_bits": "compact"}}'`.
An unknown option stops start-up.

Options:
    profile: The path of a model's profile, on every node. By default, start-up fits the model's
        default profile once, as `python -m readkv.vllm MODEL -o FILE` does ahead of time.
    tolerance: The RMS error to aim for in each head's output; 0.01 unless a rate applies. It needs
        the uniform code and split budgets.
    read_bits: Instead of a tolerance: one rate, which the profile divides between keys and values,
        or [key, value]. null reads all stored bits. With the Lloyd code or head budgets, the
        default is 4, or the stored bits if fewer.
    stored_bits: 1 to 8, [key, value] or "compact"; 8 by default. The profile must be fitted for it.
    code: "uniform" or "lloyd". The default is "uniform", except for odd stored bits or a profile
        without token scales.
    budget: "split" (the default), or "head" for one value budget for each KV head.
    dense_layers: Layers that stay uncompressed, on vLLM's own backend; -1 is the last. By default,
        those that the profile marks as too sensitive.
    prefill: With "full" (the default), prompts use dense attention. With "compressed" they use the
        reader, so that prompt log-probabilities measure it. At a rate that overstates the loss,
        because the first positions are not read in full as they are in transformers.
"""

from ._plugin import register

__all__ = ["register"]
