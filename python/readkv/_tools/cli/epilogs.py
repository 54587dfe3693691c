"""The definitions that follow the options in each command's --help."""

BENCH = """\
suites (heads are query/KV; the batch is 1 and there is one query token unless stated):
  headline  32,768 tokens, 32/8 heads of 128. On a GPU, batches of 2 and 8.
  shapes    32,768 tokens, with 32/8, 64/8 and 32/2 heads of 128 and 24/4 of 256, at 1 and 4 query
            tokens. On a GPU, the batch that has 256 MiB at 16 bits.
  latency   The same heads and query tokens, at 2,048, 8,192 and 32,768 tokens.
  sweep     2,048 tokens and 32/8 heads of 128, with one change at a time: 512 to 131,072 tokens,
            batches of 4 to 64, groups of 1 to 16, dimensions 64 and 256, and 4/1 heads.
  paper     2,048, 8,192 and 32,768 tokens in batches of 1 and 4, with 28/4 heads of 128.
  tune      The first headline case, at the first tolerance or rate, under schedules that each
            change one field of READKV_TUNING or of the compiler's choice.
  calls     On the CPU: a bulk append, a one-token append, a call without a query token, and a plan
            in a new process with an empty and with a filled kernel cache.

columns:
  median, spread  The median round's time per call, and the range of the rounds around it.
  error           |output - exact| / |exact|, against float64 attention over the original inputs.
  RMS error       Each head's error relative to the RMS of its values, as a tolerance estimates it.
  bits            Mean bits read per scalar, with scales: a rate's budget, or what the kernel
                  reports for a tolerance. "keys, values" excludes the scales.
  MiB, GB/s       The cache bytes that a call needs. Whole cache lines can add to the traffic.
  MiB rotated     That size times the number of cache copies, which is at most 1,024. --rotate-mib
                  defaults to twice the last-level cache, and at least 128 (256 for headline).
  speedup         How many times as fast ReadKV is. The best baseline is the fastest that computes
                  attention correctly: within 5% at 16 bits, 20% at 8 bits and 60% at 4 bits.

baselines (each is timed in all its variants, and the fastest is shown):
  sdpa        PyTorch's attention. With several query tokens it runs without the causal mask, which
              its fastest variants do not support.
  ggml        Flash attention at f16, q8_0 and q4_0, in a process of its own for each --ggml build.
              Builds with GGML_BACKEND_DL are rejected, and those without OpenMP can be slower.
  stream      Only reads a 16-bit cache. No dense CPU kernel can be much faster.
  xqa         FlashInfer's XQA in bf16 and FP8, at 1, 2 and 4 times its default split count. It
              needs sm_90 or later.
  flashinfer  FlashInfer's batch decode wrapper in bf16 and FP8. Both FlashInfer baselines are
              written for flashinfer-python 0.7.8, use pages of 64 tokens, and need nvcc and ninja.
  copy        Moves as many bytes on the GPU as a 16-bit cache holds, half read and half written.

inputs:
  Random keys and values are standard normal, and logits have a deviation of 2. Calls cycle through
  at least 64 query vectors, in float32 on the CPU and in bfloat16 on a GPU.

  A capture's layers are folded into the head axis, and a batch repeats the capture. Its queries are
  those of the last 8 tokens or more. The logit scale is kept, but not a soft cap or sink logits.
  Only --tokens, --batch, --dense-mib and --query-tokens can vary its shape, in the suites headline,
  tune and calls. --model captures 8,192 tokens by default, and rejects a layer whose sliding window
  is shorter than the text.
"""

EXPLAIN = """\
output:
  schedule         The fields of #readkv.schedule, which the op reference defines.
  grid             Work items (one query token and KV head each), and their splits.
  workspace        Of attend. Above its limit, a plan runs in several launch chunks.
  first pass       With a tolerance, the key depths of every page before refinement.
  key codes        The digits up to each channel's depth, in whole pages.
  value codes      Each token's depth, rounded up to stored digits. With the Lloyd code, they can
                   therefore exceed the rate.
  means and bases  The profile, which all sequences share.

The traffic excludes the workspace, queries, outputs, repeated reads of anchors, and rounding to
sectors or cache lines. Beyond 768 tokens, a column of the plot's values is the maximum of several.
"""

CALIBRATE = """\
The rate R includes token scales, which take 16 bits per vector. ReadKVCache(model, read_bits=R,
stored_bits=W, profile=FILE) uses the key and value rates that were selected for W,R. The search
moves the key rate in steps of half a bit while the KL falls, and then tries a quarter, which takes
four or five passes over the tuning text per setting. An "auto" basis is fitted for the lowest W, so
give each W its own profile. The file is written after the fit and after each setting.

A profile stores hashes of its calibration and tuning text, in passages of 64 tokens, and `readkv
eval` rejects text that contains one. A profile saved from Python has none, and causes a warning.
"""

EVAL = """\
configs for --rows (W is bits stored, and R bits read including token scales):
  tolerance:E     ReadKVCache(model, tolerance=E), with the default profile and 8 stored bits.
  compact:E       The same with stored_bits="compact".
  default:W,R     A fixed rate, with the default profile. With W,KEY+VALUE, token scales are extra.
  calibrated:W,R  The "auto" profile of --profile, at its tuned rate pair.
  lloyd:W,R       As default, with the Lloyd code and head budgets.
  paper:W,R       The "paper" profile at its tuned rate pair, with the Lloyd code and head budgets.
  rule:W,R        As default, with --depth-rule. Its bits read are measured.
 With the "paper" profile and the Lloyd code (the group "readers"):
  full:BITS       Stores and reads that many bits.
  restricted:W,R  The restricted reader, at equal key and value rates.
  pooled:W,R      One budget for all KV heads of a layer.
  fixed-keys:8,R  Key depths from the mean weights of the calibration queries.
 Simulated in PyTorch, with the settings of the ReadKV paper's appendix F.2 (the group "baselines"):
  fp8             e4m3 keys and values with a scale of 1, saturating at 448, as in vLLM for a
                  checkpoint without scales. Queries and probabilities are not rounded.
  kivi:BITS       Uniform steps over 32 tokens of a key channel and 32 channels of a value. Up to
                  128 of the latest keys and values stay dense.
  turboquant:BITS A key is its norm and its rotated direction in Lloyd-Max levels, and a value has
                  uniform steps. The first and last two layers stay dense.
  sparq:CHANNELS,TOKENS  Scores a dense cache on the query's largest channels, reads the best and
                  the latest tokens, and uses the mean value for the others.
  q8_0, q4_0      ggml's blocks of 32 channels with one scale. Queries are not rounded.

measures:
  Perplexity change  100 (PPL / dense PPL - 1) over the scored positions.
  KL                 The mean of KL(dense || config) over the whole vocabulary, in nats.
  KL share           That KL over the KL of the paper config that is nearest in bits, or of fp8 for
                     tolerance and compact, and in a run without a paper config.
  Passkeys           Five-digit keys at five positions in filler text, found if the greedy answer
                     contains them. The prompt is attended densely, except for its last token.
  F1                 As in LongBench, but with one prompt for all data sets, so it only compares
                     configs. A long context loses its middle.
  Bits read, stored  Per cached scalar, with all metadata, dense tokens and dense layers, which
                     count as 16 bits. Each query is weighted by the tokens that it sees. A rate
                     counts its whole budget. Stored bits count whole pages, but not the profile.

Intervals are 95% percentile intervals from 10,000 paired resamples of documents or questions. With
fewer than 16 documents, blocks of 128 tokens are resampled, which understates the variance.

A record without --field may have chat "messages". --retrieval overwrites the start of a document's
second quarter and its end with the same random tokens: 256, or a quarter of it if that is fewer.
"""
