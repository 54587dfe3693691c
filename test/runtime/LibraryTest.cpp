// libreadkv.so as it is shipped: its symbols, and the C example with and without the compiler.
#include "Support.h"

#include <cstdio>

namespace {

/// A command's output, followed by its exit status.
std::string runCommand(const std::string &command) {
  const std::string line = command + " 2>&1; echo status $?";
  FILE *pipe = popen(line.c_str(), "r"); // NOLINT(bugprone-command-processor)
  std::string output;
  for (int character = std::fgetc(pipe); character != EOF; character = std::fgetc(pipe))
    output.push_back(static_cast<char>(character));
  pclose(pipe);
  return output;
}

std::string runExample(const std::string &device) {
  return runCommand("'" READKV_EXAMPLE_PATH "' " + device);
}

} // namespace

TEST(Library, ExportsOnlyTheCApi) {
  std::istringstream symbols(runCommand("nm -Dj --defined-only '" READKV_RUNTIME_PATH "'"));
  const std::vector<std::string> tokens(std::istream_iterator<std::string>{symbols}, {});
  ASSERT_THAT(tokens, testing::Contains("readkv_attend"));
  EXPECT_THAT(std::vector(tokens.begin(), tokens.end() - 2),
              testing::Each(testing::StartsWith("readkv_")));
}

TEST(Library, LinksNeitherLlvmNorCuda) {
  const std::string dependencies = runCommand("readelf -d '" READKV_RUNTIME_PATH "' | grep NEEDED");
  EXPECT_THAT(dependencies, HasSubstr("libc.so"));
  EXPECT_THAT(dependencies,
              testing::Not(testing::ContainsRegex("LLVM|MLIR|cuda|compiler|fmt|xxhash")));
}

TEST(Library, HasAVersionedSoname) {
  EXPECT_THAT(runCommand("readelf -d '" READKV_RUNTIME_PATH "' | grep SONAME"),
              HasSubstr("[libreadkv.so.0]"));
}

using Example = DeviceParameterizedTest;
INSTANTIATE_FOR_EACH_DEVICE(Example);

TEST_P(Example, RetrievesValueOfMatchingKey) {
  EXPECT_THAT(runExample(GetParam()),
              testing::AllOf(HasSubstr("closest to token 42"), HasSubstr("status 0")));
}

TEST_P(Example, RunsFromDirectoryWithoutCompiler) {
  const TemporaryDirectory directory;
  fs::copy(READKV_RUNTIME_PATH, directory.path);
  const readkv_plan_options options =
      createPlanOptions(READKV_KERNEL_APPEND | READKV_KERNEL_ATTEND);
  checkStatus(readkv_compile(GetParam() == std::string("cpu") ? "host" : "sm_90", &options,
                             directory.path.c_str()));
  const ScopedEnvironmentVariable libraries("LD_LIBRARY_PATH", directory.path.c_str());
  const ScopedEnvironmentVariable emptyCache("READKV_CACHE_DIR", directory.path.c_str());
  EXPECT_THAT(runExample(GetParam()), HasSubstr("cannot load the compiler library"));
  const ScopedEnvironmentVariable kernels("READKV_KERNEL_DIR", directory.path.c_str());
  EXPECT_THAT(runExample(GetParam()), HasSubstr("closest to token 42"));
}

TEST(Library, QuickstartExampleRetrievesAValue) {
  EXPECT_EQ(runCommand("'" READKV_QUICKSTART_PATH "'"), "output[0] = 3.0\nstatus 0\n");
}

TEST(Library, RejectsCompilerFromAnotherBuild) {
  const TemporaryDirectory directory;
  fs::copy(READKV_RUNTIME_PATH, directory.path);
  fs::copy(READKV_OTHER_COMPILER_PATH, directory.path / "libreadkv-compiler.so");
  const ScopedEnvironmentVariable libraries("LD_LIBRARY_PATH", directory.path.c_str());
  const ScopedEnvironmentVariable emptyCache("READKV_CACHE_DIR", directory.path.c_str());
  EXPECT_THAT(runExample("cpu"), HasSubstr("is from build another, but libreadkv.so is from"));
}
