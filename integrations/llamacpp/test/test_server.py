"""llama-server's parallel slots, prompt cache and saved slots."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from programs import create_environment, create_passkey_prompt, start_server

PASSKEYS = [48213, 90577, 31864, 72659]


@pytest.mark.parametrize("layout", ["--kv-unified", "--no-kv-unified"])
def test_parallel_slots_attend_only_to_their_own_tokens(profile, layout):
    # Small batches interleave the slots' cells, and the second round reuses freed cells.
    options = ("-c", 2048, "-np", 4, "-b", 96, layout)
    with (
        start_server(create_environment(profile), *options) as server,
        ThreadPoolExecutor(4) as executor,
    ):
        for passkeys in (PASSKEYS, [passkey + 1111 for passkey in PASSKEYS]):
            prompts = [create_passkey_prompt(key, 3 + 3 * i) for i, key in enumerate(passkeys)]
            responses = executor.map(server.complete_prompt, prompts)
            for passkey, response in zip(passkeys, responses, strict=True):
                assert str(passkey) in response["content"]


@pytest.mark.parametrize("storage", ["default", "compact"])
def test_prompt_cache_and_slot_files_restore_exactly(get_profile, storage, tmp_path):
    first, second = create_passkey_prompt(PASSKEYS[0]), "Once upon a time, " * 50
    options = ("-c", 1024, "-np", 1, "--slot-save-path", tmp_path)
    with start_server(create_environment(get_profile(storage)), *options) as server:
        server.complete_prompt(first)
        expected = server.complete_prompt(first)
        assert str(PASSKEYS[0]) in expected["content"]
        server.send_request("/slots/0?action=save", filename="slot")

        server.complete_prompt(second)
        from_prompt_cache = server.complete_prompt(first)
        server.complete_prompt(second)
        server.send_request("/slots/0?action=restore", filename="slot")
        from_file = server.complete_prompt(first, id_slot=0)
    for response in (from_prompt_cache, from_file):
        assert response["timings"]["prompt_n"] == 1
        assert response["completion_probabilities"] == expected["completion_probabilities"]


@pytest.mark.parametrize("layout", ["--kv-unified", "--no-kv-unified"])
def test_completions_share_a_copied_prompt(profile, layout):
    with start_server(create_environment(profile), "-c", 1024, "-np", 2, layout) as server:
        responses = server.complete_prompt(create_passkey_prompt(PASSKEYS[1]), n_cmpl=2)
    assert [str(PASSKEYS[1]) in response["content"] for response in responses] == [True, True]
