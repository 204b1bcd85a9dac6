// Algorithm 2 of the paper: which control-flow regions of a function are worth telling apart.
#ifndef KRAKEN_REGION_ANALYSIS_H
#define KRAKEN_REGION_ANALYSIS_H

#include "llvm/IR/Function.h"

#include <cstdint>
#include <vector>

namespace kraken {

enum class RegionRule : std::uint8_t {
  /// Single-entry single-exit regions, as in the paper.
  Sese,
  /// Dominator subtrees, which also take in arms that return early or never return.
  Dense,
};

/// The entry blocks of the regions to mark, in layout order. Leaves `F` as it was.
std::vector<llvm::BasicBlock *> findRegionEntries(llvm::Function &F, RegionRule Rule);

} // namespace kraken

#endif
