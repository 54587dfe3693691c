// The disk cache, with missing, damaged, foreign and concurrently written entries.
#include "Support.h"

#include <csignal>
#include <sys/resource.h>
#include <sys/stat.h>

namespace {

class KernelCache : public testing::Test {
protected:
  /// Loads a kernel on a new device, which has none in memory, and returns its origin.
  static std::string loadKernel(const char *device = "cpu", int32_t kvHeads = kKvHeads) {
    readkv_plan_options options = createPlanOptions(READKV_KERNEL_DEQUANTIZE);
    options.kv_heads = kvHeads;
    const PlanHandle plan = createPlan(openDevice(device).get(), options);
    return Json::parse(readkv_plan_describe(plan.get()))["kernels"]["dequantize"]["origin"];
  }

  std::vector<fs::path> listFiles() const { return {fs::directory_iterator(directory), {}}; }

  fs::path createFirstEntry() const {
    EXPECT_EQ(loadKernel(), "compiler");
    return listFiles().at(0);
  }

  static void expectRecompilation() {
    EXPECT_EQ(loadKernel(), "compiler");
    EXPECT_EQ(loadKernel(), "cache");
  }

  TemporaryDirectory root;
  fs::path directory = root.path / "not/yet";
  ScopedEnvironmentVariable variable{"READKV_CACHE_DIR", directory.c_str()};
};

} // namespace

TEST_F(KernelCache, KeepsEachKernelInOnePrivateFile) {
  const fs::path entry = createFirstEntry();
  EXPECT_EQ(loadKernel(), "cache");
  EXPECT_EQ(fs::status(directory).permissions(), fs::perms::owner_all);
  EXPECT_EQ(fs::status(entry).permissions(), fs::perms::owner_read | fs::perms::owner_write);
  EXPECT_EQ(getInstallationInfo().at("cache"),
            Json({{"path", directory}, {"entries", 1}, {"bytes", fs::file_size(entry)}}));
}

TEST_F(KernelCache, IsKeyedByGeometryAndDevice) {
  EXPECT_EQ(loadKernel(), "compiler");
  EXPECT_EQ(loadKernel("cpu", 1), "compiler");
  EXPECT_EQ(loadKernel("cuda"), "compiler");
  EXPECT_EQ(loadKernel("cuda"), "cache");
  const ScopedEnvironmentVariable model("READKV_CPU", "x86-64-v2");
  EXPECT_EQ(loadKernel(), "compiler");
}

TEST_F(KernelCache, RebuildsADamagedEntry) {
  const fs::path entry = createFirstEntry();
  const std::string valid = readText(entry);
  std::string flipped = valid;
  flipped.back() ^= 1;
  for (const std::string &damaged : {valid.substr(0, valid.size() / 2), flipped, std::string()}) {
    writeText(entry, damaged);
    expectRecompilation();
  }
}

TEST_F(KernelCache, IgnoresValidEntryUnderAnotherName) {
  const fs::path entry = createFirstEntry();
  fs::remove(entry);
  EXPECT_EQ(loadKernel("cpu", 1), "compiler");
  fs::rename(listFiles().at(0), entry);
  expectRecompilation();
}

TEST_F(KernelCache, IgnoresAnEntryThatOthersCanWrite) {
  fs::permissions(createFirstEntry(), fs::perms::others_write, fs::perm_options::add);
  expectRecompilation();
}

TEST_F(KernelCache, IgnoresAnotherUsersEntry) {
  if (chown(createFirstEntry().c_str(), geteuid() + 1, -1) != 0)
    GTEST_SKIP() << "only root can change a file's owner";
  expectRecompilation();
}

TEST_F(KernelCache, IgnoresEntryThatIsNotRegularFile) {
  const fs::path entry = createFirstEntry();
  fs::remove(entry);
  ASSERT_EQ(mkfifo(entry.c_str(), 0600), 0);
  expectRecompilation();
  fs::remove(entry);
  fs::create_directory(entry);
  EXPECT_EQ(loadKernel(), "compiler");
  EXPECT_THAT(listFiles(), testing::ElementsAre(entry));
}

TEST_F(KernelCache, WorksWithoutWritableDirectory) {
  writeText(directory.parent_path(), "a regular file");
  EXPECT_EQ(loadKernel(), "compiler");
  EXPECT_EQ(getInstallationInfo().at("cache").at("entries"), 0);
}

TEST_F(KernelCache, EvictsLeastRecentlyUsedEntries) {
  const fs::path entry = createFirstEntry();
  const fs::path staleTemporaryFile = entry.string() + ".0123abcd";
  const fs::path unrelatedFile = directory / "notes.kernel";
  for (const fs::path &path : {staleTemporaryFile, unrelatedFile}) {
    writeText(path, "");
    fs::resize_file(path, 256 << 20);
    fs::last_write_time(path, fs::file_time_type::clock::now() - std::chrono::hours(1));
  }
  fs::last_write_time(entry, fs::file_time_type::clock::now() - std::chrono::hours(2));
  EXPECT_EQ(loadKernel(), "cache"); // Now the most recently used.
  EXPECT_EQ(loadKernel("cpu", 1), "compiler");
  EXPECT_FALSE(fs::exists(staleTemporaryFile));
  EXPECT_TRUE(fs::exists(unrelatedFile));
  EXPECT_TRUE(fs::exists(entry));
}

TEST_F(KernelCache, JitCacheRace) {
  // The file size limit kills this child during its write.
  const ChildProcess killed([] {
    const rlimit noCore{0, 0}, fileSizeLimit{100, 100};
    setrlimit(RLIMIT_CORE, &noCore);
    setrlimit(RLIMIT_FSIZE, &fileSizeLimit);
    std::signal(SIGXFSZ, SIG_DFL);
    loadKernel();
  });
  EXPECT_FALSE(killed.waitForSuccess());
  const fs::path partial = listFiles().at(0);
  EXPECT_EQ(fs::file_size(partial), 100u);

  std::vector<ChildProcess> children;
  std::generate_n(std::back_inserter(children), 7,
                  [] { return ChildProcess([] { loadKernel(); }); });
  for (const ChildProcess &child : children)
    EXPECT_TRUE(child.waitForSuccess());
  EXPECT_EQ(listFiles().size(), 2u);
  EXPECT_EQ(loadKernel(), "cache");
}

TEST_F(KernelCache, IsBypassedForDumps) {
  createFirstEntry();
  const TemporaryDirectory dumps;
  const ScopedEnvironmentVariable dumpDirectory("READKV_DUMP_DIR", dumps.path.c_str());
  EXPECT_EQ(loadKernel(), "compiler");
  EXPECT_FALSE(fs::is_empty(dumps.path));
}

TEST_F(KernelCache, DefaultsToXdgDirectory) {
  const ScopedEnvironmentVariable unset("READKV_CACHE_DIR", nullptr);
  const ScopedEnvironmentVariable home("HOME", root.path.c_str());
  const ScopedEnvironmentVariable absolute("XDG_CACHE_HOME", directory.c_str());
  EXPECT_EQ(getInstallationInfo().at("cache").at("path"), (directory / "readkv").string());
  const ScopedEnvironmentVariable relative("XDG_CACHE_HOME", "relative");
  EXPECT_EQ(getInstallationInfo().at("cache").at("path"), (root.path / ".cache/readkv").string());
  const char *directory = nullptr;
  checkStatus(readkv_get_cache_directory(&directory));
  EXPECT_EQ(directory, (root.path / ".cache/readkv").string());
  const ScopedEnvironmentVariable noHome("HOME", nullptr);
  checkStatus(readkv_get_cache_directory(&directory));
  EXPECT_STREQ(directory, "");
  EXPECT_EQ(loadKernel(), "compiler");
  EXPECT_EQ(loadKernel(), "compiler");
}
