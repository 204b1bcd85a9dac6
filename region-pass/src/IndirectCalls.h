// Finds what a call through a pointer may reach, as far as one module shows that.
#ifndef KRAKEN_INDIRECT_CALLS_H
#define KRAKEN_INDIRECT_CALLS_H

#include "llvm/ADT/SetVector.h"
#include "llvm/IR/Module.h"

namespace kraken {

using FunctionSet = llvm::SetVector<const llvm::Function *>;

/// The same for a function and for a call that may go to it, in any object file.
uint64_t signatureOf(const llvm::FunctionType &Type);

/// Adds the functions that `Operand` holds to `Found`, if it is a table of them or points into one.
void gatherTabled(const llvm::Value &Operand, FunctionSet &Found);

/// The functions of a module that can run without a direct call.
struct EscapingFunctions {
  explicit EscapingFunctions(const llvm::Module &M);

  /// Those whose addresses it stores or passes on. They may be defined in another module.
  FunctionSet AddressTaken;
  /// Its constructors and destructors.
  FunctionSet Constructors;
};

} // namespace kraken

#endif
