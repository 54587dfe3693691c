"""Calibration text that a model samples itself."""

import torch
from transformers import PreTrainedModel
from transformers.utils.logging import tqdm

from . import _model
from ._dense import DenseStore
from ._positions import compute_position_limits
from ._recorder import patch_model

# Short texts are sampled in few steps. Joined in long documents, they give a long text's
# statistics. A quarter of these tokens raises the KL of GPT-2 and pythia-160m by half or more.
_TEXTS = 32
_TEXT_TOKENS = 32
_DOCUMENTS = 2


def sample_documents(model: PreTrainedModel) -> list[torch.Tensor]:
    """Each joins the same texts in another order. The seed is private."""
    generator, config = torch.Generator().manual_seed(0), _model.get_decoder_config(model)
    limit = max(compute_position_limits(config), default=_TEXTS * _TEXT_TOKENS)
    vocabulary = len(model.get_input_embeddings().weight)
    # Random first tokens keep a chat model from writing one preamble in all texts.
    tokens = [torch.randint(vocabulary, (_TEXTS, 1), generator=generator, device="cpu")]
    positions = range(min(_TEXT_TOKENS, limit) - 1)
    with patch_model(model, lambda _, keys, values: DenseStore(keys, values)) as cache:
        for position in tqdm(positions, desc="Sampling text for the ReadKV profile"):
            logits = _model.run_model(
                model, tokens[-1], torch.full_like(tokens[-1], position), cache
            )
            probabilities = logits[:, -1].float().softmax(-1).cpu()
            tokens.append(probabilities.multinomial(1, generator=generator))
    texts = torch.cat(tokens, dim=1)
    orders = [torch.randperm(_TEXTS, generator=generator, device="cpu") for _ in range(_DOCUMENTS)]
    documents = torch.stack([texts[order].flatten()[:limit] for order in orders])
    # Only the tokenizer knows if real texts start with this token. If it also ends them, few do.
    first = getattr(config, "bos_token_id", None)
    if first in range(vocabulary) and first != getattr(config, "eos_token_id", None):
        documents[::2, 0] = first
    return list(documents)
