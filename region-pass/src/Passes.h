// The passes of the plugin. They are required, so that they run at -O0 too.
#ifndef KRAKEN_PASSES_H
#define KRAKEN_PASSES_H

#include "RegionAnalysis.h"

#include "llvm/IR/PassManager.h"

namespace kraken {

/// Stores a byte on entry to each region, and records where the region is in the source.
struct MarkRegionsPass : llvm::PassInfoMixin<MarkRegionsPass> {
  static bool isRequired() { return true; }
  explicit MarkRegionsPass(RegionRule Rule) : Rule(Rule) {}
  llvm::PreservedAnalyses run(llvm::Module &M, llvm::ModuleAnalysisManager &) const;
  RegionRule Rule;
};

/// Records the program's constant strings as tokens for the mutator.
struct GatherTokensPass : llvm::PassInfoMixin<GatherTokensPass> {
  static bool isRequired() { return true; }
  static llvm::PreservedAnalyses run(llvm::Module &M, llvm::ModuleAnalysisManager &);
};

/// Puts SanitizerCoverage's comparison hooks, and hooks for `memcmp` and its kin, behind a flag.
struct GateComparisonsPass : llvm::PassInfoMixin<GateComparisonsPass> {
  static bool isRequired() { return true; }
  static llvm::PreservedAnalyses run(llvm::Module &M, llvm::ModuleAnalysisManager &);
};

/// Tags the program's own branches, before the sanitizers add theirs, and keeps its calls in the stack.
struct TagBranchesPass : llvm::PassInfoMixin<TagBranchesPass> {
  static bool isRequired() { return true; }
  static llvm::PreservedAnalyses run(llvm::Module &M, llvm::ModuleAnalysisManager &);
};

/// Records each function's blocks with their counters, lines, branches and calls, for `kraken report`.
struct RecordFlowPass : llvm::PassInfoMixin<RecordFlowPass> {
  static bool isRequired() { return true; }
  static llvm::PreservedAnalyses run(llvm::Module &M, llvm::ModuleAnalysisManager &);
};

/// Makes the edge counters stop at 255.
struct SaturateCountersPass : llvm::PassInfoMixin<SaturateCountersPass> {
  static bool isRequired() { return true; }
  static llvm::PreservedAnalyses run(llvm::Module &M, llvm::ModuleAnalysisManager &);
};

} // namespace kraken

#endif
