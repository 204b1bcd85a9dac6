// Calls of the runtime that are made in very few executions. In all others a hook costs one untaken branch:
// the call sits in a cold block, and its calling convention leaves the registers alone.
#ifndef KRAKEN_GATED_HOOKS_H
#define KRAKEN_GATED_HOOKS_H

#include "llvm/IR/Constants.h"
#include "llvm/IR/Instructions.h"

#include <array>

namespace kraken {

/// The runtime's hooks take a site number and three words.
using HookArguments = std::array<llvm::Value *, 3>;

/// Returns `Number` as an argument of a hook in the function of `Near`.
llvm::Constant *word(const llvm::Instruction &Near, uint64_t Number);

/// Inserts a call of the hook `Name`, behind the flag of `tracingGate`.
void insertGatedHook(llvm::Instruction &Before, llvm::StringRef Name, uint32_t Site,
                     const HookArguments &Arguments);

} // namespace kraken

#endif
