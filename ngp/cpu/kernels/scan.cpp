#include "ngp/cpu/kernels/host.h"
#include "ngp/native/include/scan.h"

namespace ngp {

NGP_KERNEL(Scan) {
  parallel_ranges(host, args.n_rays, 512, [&](int64_t begin, int64_t end, int) {
    for (int64_t ray = begin; ray < end; ++ray) {
      const Walk walk(args, ray);
      float state = args.initial;
      for (int64_t k = 0; k < walk.count; ++k) {
        args.states[walk[k]] = state;
        if (args.factors) state *= args.factors[walk[k]];
        if (args.terms) state += args.terms[walk[k]];
      }
    }
  });
  return 0;
}

}  // namespace ngp
