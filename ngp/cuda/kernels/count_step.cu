#include "ngp/cuda/kernels/block.cuh"
#include "ngp/native/include/count_step.h"

namespace ngp {

NGP_KERNEL(CountStep, CountStep) {
  for_each_thread(1, [&](int64_t) { count_step(args); });
}

}  // namespace ngp
