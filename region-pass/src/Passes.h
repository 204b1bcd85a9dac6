// The three passes of the plugin.
#ifndef KRAKEN_PASSES_H
#define KRAKEN_PASSES_H

#include "RegionAnalysis.h"

#include "llvm/IR/PassManager.h"

namespace kraken {

/// Runs at -O0 too.
template <typename Pass> struct RequiredPass : llvm::PassInfoMixin<Pass> {
  static bool isRequired() { return true; }
};

/// Stores a byte on entry to each region, and records where the region is in the source.
struct MarkRegionsPass : RequiredPass<MarkRegionsPass> {
  explicit MarkRegionsPass(RegionRule Rule) : Rule(Rule) {}
  llvm::PreservedAnalyses run(llvm::Module &M, llvm::ModuleAnalysisManager &) const;
  RegionRule Rule;
};

/// Records the program's constant strings as tokens for the mutator.
struct GatherTokensPass : RequiredPass<GatherTokensPass> {
  static llvm::PreservedAnalyses run(llvm::Module &M, llvm::ModuleAnalysisManager &);
};

/// Puts SanitizerCoverage's comparison hooks, and hooks for `memcmp` and its kin, behind a flag.
struct GateComparisonsPass : RequiredPass<GateComparisonsPass> {
  static llvm::PreservedAnalyses run(llvm::Module &M, llvm::ModuleAnalysisManager &);
};

} // namespace kraken

#endif
