"""SmolLM2 with the profile that needs no text."""

import pytest

from served import ServedModel, generate_completions, measure_error, measure_transformers_error

#: Log-probabilities this close may swap order, after which two texts have nothing in common.
TIE = 0.05
#: Of the top log-probabilities, with all 8 bits read. At 4 bits it is about 0.09.
MAX_FULL_READ_ERROR = 0.065


@pytest.fixture(scope="module")
def smollm2(tmp_path_factory):
    return ServedModel.create_real(
        tmp_path_factory.mktemp("smollm2"), "HuggingFaceTB/SmolLM2-135M-Instruct"
    )


def test_greedy_tokens_at_8_bits_follow_the_stock_backend(smollm2):
    prompts = smollm2.create_prompts(5, 40, 200, 530)
    with smollm2.start_stock() as llm:
        expected = generate_completions(llm, prompts, 32)
    with smollm2.start_readkv({"read_bits": 8}) as llm:
        actual = generate_completions(llm, prompts, 32)
    followed = 0
    for readkv_result, stock in zip(actual, expected, strict=True):
        for step, token in enumerate(readkv_result.tokens):
            if token != stock.tokens[step]:
                best, second = stock.logprobs[step, :2].tolist()
                print(
                    f"They diverge at step {step}, where the best two are {best - second:.4f} apart"
                )
                assert token == stock.top_tokens[step, 1]
                assert best - second < TIE
                break
            followed += 1
    print(f"{followed} of {32 * len(prompts)} tokens follow")
    assert followed >= 0.5 * 32 * len(prompts)
    # Where a text diverges is chance, so every step is also compared with exact attention.
    print(
        f"Error of the top log-probabilities: {(rms_error := measure_error(smollm2, actual)):.4f}"
    )
    assert rms_error < MAX_FULL_READ_ERROR


def test_logprobs_at_4_bits_are_as_close_as_through_transformers(smollm2):
    with smollm2.start_readkv({"read_bits": 4}) as llm:
        completions = generate_completions(llm, smollm2.create_prompts(30, 100, 200, 530), 48)
    readkv_result, transformers_result = (
        measure_error(smollm2, completions),
        measure_transformers_error(smollm2, completions, read_bits=4),
    )
    print(
        f"Error of the top log-probabilities: {readkv_result:.4f}, and "
        f"{transformers_result:.4f} through transformers"
    )
    # Far less would mean that more than 4 bits were read.
    assert 0.8 * transformers_result < readkv_result < 1.15 * transformers_result
