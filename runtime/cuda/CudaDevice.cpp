#include "cuda/CudaDevice.h"

#include "cuda/CudaProgram.h"

namespace readkv {
namespace {

class CudaDevice final : public Device {
public:
  explicit CudaDevice(std::optional<int> ordinal) : context(ordinal) {}

  std::string getName() const override { return fmt::format("cuda:{}", context.gpu); }
  std::string getTarget() const override { return *cuda::selectTarget(context.capability); }
  std::string getIdentity() const override { return getTarget(); }
  const void *getAddressSpace() const override { return context.handle; }

  std::unique_ptr<Program> load(const LaunchData &launch, const std::string &code) override {
    return cuda::loadProgram(context, launch, code);
  }
  int32_t getScratchThreadCount() const override { return 0; }
  int32_t getMaxConcurrentGroups() const override { return INT32_MAX; }
  WorkspacePool &getWorkspacePool() override { return workspacePool; }

  void *allocate(size_t bytes) override {
    void *memory = nullptr;
    enterContext()->allocate(&memory, bytes);
    return memory;
  }
  void free(void *memory) override { enterContext()->free(memory); }
  void copy(void *destination, const void *source, size_t bytes, readkv_copy_direction direction,
            void *stream) override {
    switch (direction) {
    case READKV_HOST_TO_DEVICE:
      return enterContext()->upload(destination, source, bytes, stream);
    case READKV_DEVICE_TO_HOST:
      return enterContext()->download(destination, source, bytes, stream);
    case READKV_DEVICE_TO_DEVICE:
      return enterContext()->copy(destination, source, bytes, stream);
    }
  }
  void zero(void *memory, size_t bytes, void *stream) override {
    enterContext()->fill(memory, 0, bytes, stream);
  }
  void synchronize(void *stream) override { enterContext()->synchronize(stream); }
  bool isCapturing(void *stream) const {
    cuda::CaptureStatus status = cuda::CaptureStatus::None;
    enterContext()->getCaptureStatus(stream, &status);
    return status != cuda::CaptureStatus::None;
  }

private:
  cuda::Context::Scope enterContext() const { return cuda::Context::Scope(context); }

  cuda::Context context;
  WorkspacePool workspacePool{*this};
};

} // namespace

std::shared_ptr<Device> openCudaDevice(std::optional<int> ordinal) {
  return std::make_shared<CudaDevice>(ordinal);
}

bool isStreamCapturing(const Device &device, void *stream) {
  // The default stream cannot be captured.
  const auto *gpu = stream ? dynamic_cast<const CudaDevice *>(&device) : nullptr;
  return gpu && gpu->isCapturing(stream);
}

} // namespace readkv
