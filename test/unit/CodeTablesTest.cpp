#include "readkv/Dialect/CodeTables.h"

#include <algorithm>
#include <gtest/gtest.h>

using mlir::readkv::CodeTables;

namespace {

constexpr int kBits = CodeTables::kMaxBits;
const CodeTables &tables = CodeTables::getLloydTree();

TEST(CodeTables, DistortionsAreThePublishedOnes) {
  constexpr std::array expected{1.0,      .3633802, .1174818, .0348381, .0097958,
                                .0026631, .0007079, .0001853, .00004795};
  for (int depth = 0; depth <= kBits; ++depth)
    EXPECT_NEAR(tables.getDistortion(depth), expected[depth], depth == kBits ? 5e-9 : 5e-8)
        << "at depth " << depth;
}

TEST(CodeTables, LargestCentroidsAreThePublishedOnes) {
  constexpr std::array expected{.797885,  1.510418, 2.105307, 2.618309,
                                3.073049, 3.484353, 3.861941, 4.212508};
  for (int depth = 1; depth <= kBits; ++depth)
    EXPECT_NEAR(tables.getMagnitudes(depth).back(), expected[depth - 1], 5e-7)
        << "at depth " << depth;
}

// This is what makes the greedy allocation optimal.
TEST(CodeTables, GainsArePositiveAndStrictlyDecreasing) {
  for (const CodeTables *code : {&tables, &CodeTables::getUniform()}) {
    const int step = code->getRefinementBits();
    for (int depth = step; depth < kBits; depth += step)
      EXPECT_LT(code->getGain(depth), code->getGain(depth - step)) << "at depth " << depth;
    EXPECT_GT(code->getGain(kBits - step), 0);
  }
}

TEST(CodeTables, UniformDistortionsAreThoseOfGaussianVectors) {
  constexpr std::array kExpected{1.0, .137, .0093, .00058, .000036};
  for (int digits = 0; 2 * digits <= kBits; ++digits)
    EXPECT_NEAR(CodeTables::getUniform().getDistortion(2 * digits) / kExpected[digits], 1, 0.01)
        << "with " << digits << " digits";
}

TEST(CodeTables, AUniformPrefixIsTheSumOfItsDigits) {
  for (int digits = 1; 2 * digits <= kBits; ++digits)
    for (unsigned prefix = 0; prefix < 1U << 2 * digits; ++prefix) {
      double sum = 0;
      for (int digit = 0; digit < digits; ++digit)
        sum += ((prefix >> 2 * (digits - 1 - digit) & 3) - 1.5) / (2 << 2 * digit);
      EXPECT_EQ(CodeTables::getUniform().getCentroid(2 * digits, prefix),
                digits == 1 ? 0.875 * sum : sum);
    }
}

TEST(CodeTables, WorstFullDepthErrorUpToOneIsThePublishedOne) {
  const std::vector<double> &edges = tables.getEdges(), &centroids = tables.getMagnitudes(kBits);
  double worst = 0;
  for (size_t cell = 0; edges[cell] < 1; ++cell)
    worst = std::max(
        {worst, centroids[cell] - edges[cell], std::min(edges[cell + 1], 1.0) - centroids[cell]});
  EXPECT_NEAR(worst, 0.009654, 5e-7);
}

// The encoder finds a cell through bins of this width, each of which may hold only one edge.
TEST(CodeTables, NoCellIsNarrowerThanABinOfTheEncoder) {
  const std::vector<double> &edges = tables.getEdges();
  ASSERT_EQ(edges.size(), 1U << (kBits - 1));
  for (size_t cell = 0; cell + 1 < edges.size(); ++cell)
    EXPECT_GE(edges[cell + 1] - edges[cell], 1.0 / 128) << "in cell " << cell;
}

TEST(CodeTables, EachCellIsSplitMidwayBetweenTheCentroidsOfItsHalves) {
  for (int depth = 2; depth <= kBits; ++depth) {
    const std::vector<double> &centroids = tables.getMagnitudes(depth);
    for (size_t outer = 1; outer < centroids.size(); outer += 2)
      EXPECT_NEAR(tables.getEdges()[outer << (kBits - depth)],
                  (centroids[outer - 1] + centroids[outer]) / 2, 1e-10)
          << "at depth " << depth << ", in cell " << outer;
  }
}

TEST(CodeTables, APrefixIsASignAndThenAMagnitude) {
  EXPECT_EQ(tables.getCentroid(0, 0), 0);
  for (int depth = 1; depth <= kBits; ++depth) {
    const unsigned sign = 1U << (depth - 1);
    for (unsigned path = 0; path < sign; ++path) {
      EXPECT_EQ(tables.getCentroid(depth, path), tables.getMagnitudes(depth)[path]);
      EXPECT_EQ(tables.getCentroid(depth, sign | path), -tables.getMagnitudes(depth)[path]);
    }
  }
}

} // namespace
