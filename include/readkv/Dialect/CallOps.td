// Ops that represent a complete call.
#ifndef READKV_DIALECT_CALLOPS_TD
#define READKV_DIALECT_CALLOPS_TD

include "readkv/Dialect/Base.td"

def Activations : MemRefRankOf<[F32, F16, BF16], [4]>;
def Means : MemRefRankOf<[F32], [2]>;
def Indices : MemRefRankOf<[I32], [1]>;
def PerHead : MemRefRankOf<[F32], [1]>;
def PerQuery : MemRefRankOf<[F32], [3]>;
def Bases : MemRefRankOf<[F32], [3]>;

def CacheOp : ReadKV_Op<CallCategory, "cache", [Pure]> {
  let summary = "Views the caller's memory as a cache";
  let description = [{
    `pages` is `[pages, page bytes]`, `page_table` is `[batch, pages per sequence]` and `lengths` is
    `[batch]`. A length includes the tokens that this call appends. `starts`, `[batch]` or empty,
    holds the position of each sequence's oldest token. The pages before it do not affect the result.
  }];
  let arguments = (ins MemRefRankOf<[I8], [2]>:$pages, MemRefRankOf<[I32], [2]>:$page_table,
                       Indices:$lengths, Optional<Indices>:$starts);
  let results = (outs CacheType:$result);
  let assemblyFormat = "operands attr-dict `:` type(operands) `->` qualified(type($result))";
  let hasVerifier = 1;
}

def AttentionOp : ReadKV_Op<CallCategory, "attention",
    [AttrSizedOperandSegments, MemoryEffects<[MemRead, MemWrite]>, HasParent<"func::FuncOp">]> {
  let summary = "Attention that reads only the bits that matter to each query";
  let description = [{
    `queries` and `output` are `[batch, query heads, n, dim]`. The queries are the last n tokens of
    their sequence, masked causally, and each result is independent of the other queries. For each KV head:

    1. Key channels get depths by the weights `sum_h (B^T q_h)^2`, `floor(key_bits * dim)` bits in total.
    2. The logits of the dequantized key prefixes are scaled, soft-capped and passed through a softmax.
    3. The T visible tokens of each `interleaved` split (see `readkv.rows`) get depths by the weights
       `s^2 sum_h p_h^2`, `floor(value_bits * T)` bits in total, where p is that split's own softmax.
    4. The output is the weighted sum of the dequantized value prefixes.

    With `tolerance` instead of `bits`, the depths depend on the query. The tolerance estimates the RMS error of a
    head's output, relative to the RMS of the values. A first pass reads few bits of all keys, and estimates the
    probabilities. Pages of keys are then read deeper, and values are read, wherever a digit removes more
    error than its share of the tolerance. This needs the uniform code, the adaptive reader and split budgets.

    A mean is `[heads, dim]`. `key_basis` is B and `value_decoder` the transpose of B, both
    `[heads, dim, dim]`. An empty memref, or a 0, disables an option.

    | Option | Meaning |
    |---|---|
    | `reader <restricted>` | Every item gets at least one refinement, and the values at positions 2k and 2k + 1 share a depth |
    | `reader <full>` | All stored bits are read, whatever the rates. `query_block` query tokens then share each read |
    | `budget <head>` | All the tokens of a KV head share one value budget, by the softmax over all of them |
    | `pooled` | As `budget <head>`, but the KV heads of a query share one budget for keys and one for values |
    | `softcap` | A logit becomes `softcap * tanh(logit / softcap)` |
    | `window` | A query sees no token `window` or more positions before its own |
    | `non_causal` | A query also sees the later tokens of its sequence |
    | `recent` | The keys of up to this many of the latest tokens are read at full depth, out of the key budget. Their number is limited to 64, and to a sixth of that budget. Only for the adaptive reader |
    | `sinks` | One more logit for each query head |
    | `alibi` | For each query head, the slope that is subtracted from the capped logit per position of distance |
    | `mask` | `[batch, query heads, n, tokens]`. A 0 hides a token. T counts the tokens that any head of the group sees, and with `pooled` must not differ by head |
    | `query_starts` | Queries are packed in one batch entry: sequence s has those from `query_starts[s]` to `query_starts[s + 1]`. Other queries see no token |
    | `lse` | `[batch, query heads, n]`: the log-sum-exp, in natural log |
    | `key_depths`, `value_depths` | `[batch, n, heads, dim or tokens]`. With a tolerance, the keys' are those of the first pass |
    | `page_key_depths` | `[batch, n, heads, pages, dim]`. Only with a tolerance |
    | `bits_read` | `[batch, n, heads, 2]`: the mean depth of the keys and of the values |

    A query that sees no token gives 0. One that sees NaN, infinity or an out-of-range index gives NaN,
    as do the other query heads of its group.
  }];
  let arguments = (ins CacheType:$cache, Activations:$queries, Activations:$output,
    Means:$key_mean, Bases:$key_basis, Means:$value_mean, Bases:$value_decoder,
    Optional<F64>:$key_bits, Optional<F64>:$value_bits, Optional<F32>:$tolerance,
    F32:$scale, Optional<F32>:$softcap, Optional<I32>:$window,
    Optional<I32>:$non_causal, Optional<I32>:$recent,
    Optional<PerHead>:$sinks, Optional<PerHead>:$alibi,
    Optional<MemRefRankOf<[I8], [4]>>:$mask, Optional<Indices>:$query_starts, Optional<PerQuery>:$lse,
    Optional<MemRefRankOf<[I8], [4]>>:$key_depths, Optional<MemRefRankOf<[I8], [4]>>:$value_depths,
    Optional<MemRefRankOf<[F32], [4]>>:$bits_read, Optional<MemRefRankOf<[I8], [5]>>:$page_key_depths,
    DefaultValuedAttr<ReaderAttr, "Reader::Adaptive">:$reader, UnitAttr:$pooled,
    DefaultValuedAttr<BudgetAttr, "Budget::Split">:$budget,
    DefaultValuedAttr<I32Attr, "1">:$query_block);
  let assemblyFormat = [{
    `(` $cache `:` qualified(type($cache)) `)`
    `queries` `(` $queries `:` type($queries) `)` `output` `(` $output `:` type($output) `)`
    `keys` `(` $key_mean `,` $key_basis `:` type($key_mean) `,` type($key_basis) `)`
    `values` `(` $value_mean `,` $value_decoder `:` type($value_mean) `,` type($value_decoder) `)`
    (`bits` `(` $key_bits^ `,` $value_bits `)`)? (`tolerance` `(` $tolerance^ `)`)?
    `scale` `(` $scale `)`
    oilist(`reader` $reader | `budget` $budget | `pooled` $pooled | `query_block` $query_block
         | `softcap` `(` $softcap `)` | `window` `(` $window `)` | `non_causal` `(` $non_causal `)`
         | `recent` `(` $recent `)`
         | `sinks` `(` $sinks `:` type($sinks) `)` | `alibi` `(` $alibi `:` type($alibi) `)`
         | `mask` `(` $mask `:` type($mask) `)`
         | `query_starts` `(` $query_starts `:` type($query_starts) `)`
         | `lse` `(` $lse `:` type($lse) `)` | `key_depths` `(` $key_depths `:` type($key_depths) `)`
         | `value_depths` `(` $value_depths `:` type($value_depths) `)`
         | `bits_read` `(` $bits_read `:` type($bits_read) `)`
         | `page_key_depths` `(` $page_key_depths `:` type($page_key_depths) `)`) attr-dict
  }];
  let hasVerifier = 1;
}

def MergeAttentionOp : ReadKV_Op<CallCategory, "merge_attention",
    [MemoryEffects<[MemRead, MemWrite]>, HasParent<"func::FuncOp">]> {
  let summary = "Merges the results of attention over two disjoint sets of tokens";
  let description = [{
    Each part is an output, `[batch, heads, n, dim]`, and its log-sum-exp. A part whose log-sum-exp
    is -inf is empty. The result may overwrite either part.
  }];
  let arguments = (ins Activations:$first, PerQuery:$first_lse, Activations:$second,
                       PerQuery:$second_lse, Activations:$output, PerQuery:$lse);
  let assemblyFormat = "operands attr-dict `:` type(operands)";
  let hasVerifier = 1;
}

class TransferOp<string mnemonic, dag extra, string extraFormat, list<Trait> traits = []>
    : ReadKV_Op<CallCategory, mnemonic, traits # [MemoryEffects<[MemRead, MemWrite]>, HasParent<"func::FuncOp">]> {
  let arguments = !con((ins CacheType:$cache, Activations:$keys, Activations:$values,
    Means:$key_mean, Bases:$key_matrix, Means:$value_mean, Bases:$value_matrix), extra);
  let assemblyFormat = [{
    `(` $cache `:` qualified(type($cache)) `)`
    `keys` `(` $keys `,` $key_mean `,` $key_matrix `:`
      type($keys) `,` type($key_mean) `,` type($key_matrix) `)`
    `values` `(` $values `,` $value_mean `,` $value_matrix `:`
      type($values) `,` type($value_mean) `,` type($value_matrix) `)`
  }] # extraFormat # " attr-dict";
  let hasVerifier = 1;
}

def AppendOp : TransferOp<"append",
    (ins I32:$token_scales, Optional<Indices>:$counts, Optional<MemRefRankOf<[I64], [2]>>:$slots,
         Optional<MemRefRankOf<[F32], [3]>>:$cos, Optional<MemRefRankOf<[F32], [3]>>:$sin,
         Optional<I32>:$interleaved), [{
    `token_scales` `(` $token_scales `)` (`counts` `(` $counts^ `:` type($counts) `)`)?
    (`slots` `(` $slots^ `:` type($slots) `)`)?
    (`rope` `(` $cos^ `,` $sin `,` $interleaved `:` type($cos) `,` type($sin) `)`)?
  }], [AttrSizedOperandSegments]> {
  let summary = "Encodes each sequence's last tokens into the cache";
  let description = [{
    `keys` and `values` are `[batch, heads, n, dim]`. A vector x is stored as a scale s and the codes
    of `(x - mean) matrix / s`, where `matrix` is the transpose of the inverse basis. With the
    uniform code, s is the largest magnitude in `(x - mean) matrix`, rounded up to bfloat16. With the Lloyd
    tree it is the root mean square, rounded to nearest, or 1 if `token_scales` is 0. It is NaN if
    x is not finite. No other token's bits change.

    | Option | Meaning |
    |---|---|
    | `counts` | `[batch]` or empty. Only the last `counts[sequence]` of the n tokens are stored. If a non-empty sequence is shorter than its count, its last token is stored as NaN |
    | `slots` | `[batch, n]`. A token goes to slot `page * page_tokens + offset`, and is skipped if that is outside the page pool. The page table and lengths are not used |
    | `rope` | Keys are first rotated: `x * cos + partner(x) * sin`, with both tables `[batch, n, r]`. Channel c < r / 2 pairs with c + r / 2, or if `interleaved`, 2k with 2k + 1. The first of a pair negates its partner. Channels from r on are kept |
  }];
}

def DequantizeOp : TransferOp<"dequantize", (ins I32:$bits), "`bits` `(` $bits `)`"> {
  let summary = "Dequantizes a cache from the first `bits` bits of every code";
  let description = [{
    Writes `mean + s centroids matrix` for each token that both the sequence and the `[batch, heads,
    tokens, dim]` arrays hold. `matrix` is the transpose of the basis.
  }];
}

#endif // READKV_DIALECT_CALLOPS_TD
