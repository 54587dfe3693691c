// Calls the phases of an AArch64 image for aarch64.py. It needs no C library, so that clang and lld
// alone can build it.
#include <stdint.h>

enum { kRead = 63, kWrite = 64, kExit = 93, kMmap = 222 };
enum { kReadWrite = 3, kReadExecute = 5, kShared = 1 };

typedef void Phase(void *words, int32_t work_item, int32_t split, int32_t splits, void *workspace,
                   void *scratch);

/// Linux takes the arguments where C passes them, and the number in x8.
__attribute__((naked)) static long systemCall(long a, long b, long c, long d, long e, long f,
                                              long number) {
  __asm__("mov x8, x6\nsvc 0\nret");
}

static int receive(void *data, long bytes) {
  return systemCall(0, (long)data, bytes, 0, 0, 0, kRead) == bytes;
}

static void send(long word) { systemCall(1, (long)&word, sizeof word, 0, 0, 0, kWrite); }

/// Maps the inherited file that the next message names.
static long map(long protection) {
  struct {
    long file, bytes;
  } message = {-1, 0};
  receive(&message, sizeof message);
  return systemCall(0, message.bytes, protection, kShared, message.file, 0, kMmap);
}

void _start(void) {
  const long image = map(kReadExecute);
  send(map(kReadWrite));
  __asm__ volatile("msr fpcr, %0" : : "r"(1L << 24)); // Flush denormals, as the runtime does.

  struct {
    long offset;
    void *words;
    long work_item, split, splits;
    void *workspace, *scratch;
  } call;
  while (receive(&call, sizeof call)) {
    ((Phase *)(image + call.offset))(call.words, call.work_item, call.split, call.splits,
                                     call.workspace, call.scratch);
    send(0);
  }
  systemCall(0, 0, 0, 0, 0, 0, kExit);
}
