// The sums that make a table's gradient on a GPU.
#pragma once

#include "ngp/native/include/scalar.h"

namespace ngp {

// They arrive as zeros.
struct TableSums {
  int64_t n_floats;
  int64_t n_halves;
  float* floats;  // [n_floats] in place: for the first levels
  Half* halves;   // [n_halves] optional, in place: for the rest, multiplied by the loss scale
  float* bound;   // [] optional, in place: the loss scale is scale_for(bound)
};

}  // namespace ngp
