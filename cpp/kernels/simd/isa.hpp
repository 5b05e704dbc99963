// Run-time properties of the instruction set for which the linked kernels were compiled.
#pragma once

namespace pcanet {

// If false, the kernels do not use the extensions that they detect at run time: VBMI2, VNNI and
// DotProd.
inline bool extensions_allowed = true;

// Returns the size of a vector register in bytes: 16, 32 or 64.
int GetVectorBytes();

}  // namespace pcanet
