#pragma once

#include "plan/StandardKernel.h"

namespace readkv {

class MergeKernel : public StandardKernel {
public:
  using StandardKernel::StandardKernel;

  size_t computeWorkspaceSize(const CallSize &size) const;
  void run(const readkv_attention &firstPart, const readkv_attention &secondPart,
           const readkv_attention &merged, const readkv_execution &execution) const;

private:
  const Parameter &first = getParameter("first");
  const Parameter &firstLse = getParameter("first_lse");
  const Parameter &second = getParameter("second");
  const Parameter &secondLse = getParameter("second_lse");
  const Parameter &output = getParameter("output");
  const Parameter &lse = getParameter("lse");
};

} // namespace readkv
