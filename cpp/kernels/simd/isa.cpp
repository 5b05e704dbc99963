#include "isa.hpp"

#include "simd.hpp"

namespace pcanet {

int GetVectorBytes() { return kVectorBytes; }

}  // namespace pcanet
