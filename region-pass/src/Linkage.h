// How instrumented code and the runtime find each other. The other side is fuzzer/runtime/shim.
#ifndef KRAKEN_LINKAGE_H
#define KRAKEN_LINKAGE_H

#include "llvm/IR/Module.h"

namespace kraken {

/// One byte for each region. The linker joins these into one array for each program or shared library.
constexpr const char *MarksSection = "kraken_marks";
/// `function NUL file NUL line NUL` for each region, read by `kraken regions`.
constexpr const char *NamesSection = "kraken_regions";
/// For each token: its kind in one byte, its length in two (low byte first), and its bytes.
constexpr const char *TokensSection = "kraken_tokens";
/// A record for each function: see RecordFlow.cpp.
constexpr const char *FlowSection = "kraken_flow";
/// The metadata on each terminator that the program had before it was instrumented.
constexpr const char *BranchTag = "kraken.branch";

/// Whether `F` has a body that may be instrumented.
bool isInstrumentable(const llvm::Function &F);

/// Whether `F` belongs to the runtime of a sanitizer or of Kraken.
bool isInstrumentation(const llvm::Function &F);

/// Adds unpadded data to `Section`. Data with an `Owner` is discarded with a duplicate of that function.
llvm::GlobalVariable *addToSection(llvm::Module &M, llvm::StringRef Section, llvm::Constant *Data,
                                   llvm::Function *Owner);

/// The byte that switches comparison hooks on, one for each program or shared library.
llvm::GlobalVariable *tracingGate(llvm::Module &M);

/// Adds the constructor that hands the sections and the gate to the runtime at load time.
void registerAtLoad(llvm::Module &M);

/// Records the space-separated `Words`, such as the names of the sanitizers, in the section `.kraken_build`.
/// It also notes which file they are for, and the functions that lack a sanitizer or that only report a
/// failure.
void recordBuildWords(llvm::Module &M, llvm::StringRef Words);

} // namespace kraken

#endif
