#include "HostImage.h"

#include "llvm/ExecutionEngine/Orc/Core.h"
#include "llvm/ExecutionEngine/Orc/ObjectLinkingLayer.h"
#include "llvm/ExecutionEngine/Orc/SelfExecutorProcessControl.h"

using namespace llvm;

namespace mlir::readkv {

namespace {

/// Copies the linked blocks into the image. They share one allocation and use relative addresses.
class ImageCapture : public orc::ObjectLinkingLayer::Plugin {
public:
  explicit ImageCapture(HostImage &image) : image(image) {}

  void modifyPassConfig(orc::MaterializationResponsibility & /*responsibility*/,
                        jitlink::LinkGraph & /*graph*/,
                        jitlink::PassConfiguration &config) override {
    config.PostFixupPasses.emplace_back(
        [this](jitlink::LinkGraph &graph) { return capture(graph); });
  }
  Error notifyFailed(orc::MaterializationResponsibility & /*responsibility*/) override {
    return Error::success();
  }
  Error notifyRemovingResources(orc::JITDylib & /*library*/, orc::ResourceKey /*key*/) override {
    return Error::success();
  }
  void notifyTransferringResources(orc::JITDylib & /*library*/, orc::ResourceKey /*to*/,
                                   orc::ResourceKey /*from*/) override {}

private:
  Error capture(jitlink::LinkGraph &graph) {
    SmallVector<jitlink::Block *> blocks;
    uint64_t start = std::numeric_limits<uint64_t>::max();
    for (jitlink::Block *block : graph.blocks()) {
      if (block->getSection().getMemLifetime() != orc::MemLifetime::Standard)
        continue;
      // Position-independent code keeps every absolute address in writable data.
      if ((to_underlying(block->getSection().getMemProt()) & to_underlying(orc::MemProt::Write)) ||
          block->getSection().getName().contains("GOT"))
        return createStringError("the kernel needs relocation in " + block->getSection().getName());
      blocks.push_back(block);
      start = std::min(start, alignDown(block->getAddress().getValue(), HostImage::kAlignment));
    }
    for (jitlink::Block *block : blocks) {
      size_t offset = block->getAddress().getValue() - start;
      image.bytes.resize(std::max(image.bytes.size(), offset + block->getSize()));
      copy(block->getContent(), image.bytes.begin() + offset);
    }
    for (jitlink::Symbol *symbol : graph.defined_symbols())
      if (symbol->hasName() && symbol->isCallable())
        image.offsets[*symbol->getName()] = symbol->getAddress().getValue() - start;
    return Error::success();
  }

  HostImage &image;
};

} // namespace

Expected<HostImage> linkHostImage(StringRef object, StringRef entry) {
  auto process = orc::SelfExecutorProcessControl::Create();
  if (!process)
    return process.takeError();
  HostImage image;
  Error errors = Error::success();
  orc::ExecutionSession session(std::move(*process));
  auto recordError = [&](Error error) { errors = joinErrors(std::move(errors), std::move(error)); };
  session.setErrorReporter(recordError);
  orc::ObjectLinkingLayer linker(session);
  linker.addPlugin(std::make_shared<ImageCapture>(image));
  orc::JITDylib &library = session.createBareJITDylib("kernel");
  recordError(linker.add(library, MemoryBuffer::getMemBufferCopy(object)));
  recordError(session.lookup({&library}, entry).takeError());
  recordError(session.endSession());
  if (errors)
    return errors;
  return image;
}

} // namespace mlir::readkv
