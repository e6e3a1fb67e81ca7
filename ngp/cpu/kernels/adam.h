// Adam on a table, as its gradient is summed.
#pragma once

#include "ngp/cpu/kernels/table_gradient.h"
#include "ngp/native/include/adam.h"

namespace ngp {

struct TableUpdate {
  AdamRule rule;
  const Grid& grid;
  const Moments& moments;

  void operator()(int64_t first, int64_t count, float* gradient) const;
};

}  // namespace ngp
