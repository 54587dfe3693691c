// The page map in isolation, with pages of 4 tokens, against a list of each sequence's tokens.
#include "cache/PageMap.h"

#include <algorithm>
#include <gtest/gtest.h>
#include <map>
#include <random>
#include <set>

namespace {

using TokenIds = std::vector<std::vector<int>>;

/// The token in each (page, offset).
struct MockPagePool {
  static constexpr int32_t kPageTokens = 4;

  int &getSlot(const readkv::PageMap &map, int32_t sequence, int32_t index) {
    const int32_t position = map.getStarts()[sequence] + index;
    return slots[{map.getPage(sequence, position / kPageTokens), position % kPageTokens}];
  }

  void copyPages(const std::vector<readkv::PageCopy> &copies) {
    for (const auto [source, destination] : copies)
      for (int32_t offset = 0; offset < kPageTokens; ++offset)
        slots[{destination, offset}] = slots[{source, offset}];
  }

  TokenIds readTokens(const readkv::PageMap &map) {
    TokenIds tokens(map.getBatch());
    for (int32_t sequence = 0; sequence < map.getBatch(); ++sequence)
      for (int32_t index = 0; index < map.getLength(sequence); ++index)
        tokens[sequence].push_back(getSlot(map, sequence, index));
    return tokens;
  }

  std::map<std::pair<int32_t, int32_t>, int> slots;
};

class PageMapModel : public testing::Test {
protected:
  /// From 0 to `max`, and often one of those two.
  int32_t drawInteger(size_t max) { return rng() % 2 ? rng() % (max + 1) : rng() % 2 * max; }

  void appendRandomTokens() {
    std::vector<int32_t> counts(map.getBatch());
    const int32_t maxCount = drawInteger(8) + 1;
    std::ranges::generate(counts, [&] { return drawInteger(maxCount); });
    const readkv::PageMap oldMap = map;
    const TokenIds oldTokens = expected;
    if (map.canExtendInPlace(counts)) {
      map.extendInPlace(counts);
    } else {
      readkv::PageMap::Edit edit = map.extend(counts);
      pool.copyPages(edit.copies);
      map = std::move(edit.map);
    }
    for (int32_t sequence = 0; sequence < map.getBatch(); ++sequence) {
      for (int32_t index = 0; index < counts[sequence]; ++index) {
        pool.getSlot(map, sequence, expected[sequence].size()) = ++lastToken;
        expected[sequence].push_back(lastToken);
      }
    }
    EXPECT_EQ(pool.readTokens(oldMap), oldTokens) << "a failed append could not be rolled back";
  }

  void extractRandomRanges() {
    std::vector<readkv::TokenRange> ranges(1 + rng() % 4);
    TokenIds extracted;
    for (auto &[sequence, first, stop] : ranges) {
      sequence = rng() % expected.size();
      stop = expected[sequence].size() - drawInteger(expected[sequence].size()) * (rng() % 2);
      first = drawInteger(stop) * (rng() % 2);
      extracted.emplace_back(expected[sequence].begin() + first, expected[sequence].begin() + stop);
    }
    readkv::PageMap::Edit edit = map.extract(ranges);
    pool.copyPages(edit.copies);
    map = std::move(edit.map);
    expected = std::move(extracted);
  }

  std::mt19937 rng{1}; // NOLINT(bugprone-random-generator-seed)
  MockPagePool pool;
  readkv::PageMap map{MockPagePool::kPageTokens, 2};
  TokenIds expected = TokenIds(2);
  int lastToken = 0;
};

} // namespace

TEST_F(PageMapModel, KeepsEveryTokenAndNoUnusedPage) {
  for (int step = 0; step < 5000; ++step) {
    rng() % 2 ? appendRandomTokens() : extractRandomRanges();
    ASSERT_EQ(pool.readTokens(map), expected) << "step " << step;
    ASSERT_LT(std::ranges::max(map.getStarts()), MockPagePool::kPageTokens);
    std::set<int32_t> usedPages(map.getTable().begin(), map.getTable().end());
    usedPages.erase(-1);
    ASSERT_EQ(std::ssize(usedPages), map.getPageCount()) << "step " << step;
  }
}
