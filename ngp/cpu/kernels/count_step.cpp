#include "ngp/cpu/kernels/host.h"
#include "ngp/native/include/count_step.h"

namespace ngp {

NGP_KERNEL(CountStep) {
  count_step(args);
  return 0;
}

}  // namespace ngp
