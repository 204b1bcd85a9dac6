// Puts the hooks of comparisons behind a flag, since comparisons are traced in very few executions.
#include "GatedHooks.h"
#include "Linkage.h"
#include "Passes.h"

#include "llvm/ADT/StringSwitch.h"
#include "llvm/IR/IRBuilder.h"
#include "llvm/IR/InstIterator.h"
#include "llvm/IR/PatternMatch.h"
#include "llvm/Support/xxhash.h"

#include <cstdlib>

using namespace llvm;

namespace kraken {
namespace {

class ComparisonGater {
public:
  explicit ComparisonGater(Function &F) : NextSite(xxh3_64bits(F.getName())) {}

  void visit(CallInst &Call) {
    StringRef Name = Call.getCalledFunction()->getName();
    if (Name == "__sanitizer_cov_trace_switch")
      replace(Call, "__kraken_trace_switch", {Call.getArgOperand(0), Call.getArgOperand(1), word(Call, 0)});
    else if (Name.starts_with("__sanitizer_cov_trace_cmp"))
      replaceIntegers(Call, "__kraken_trace_integers");
    else if (Name.starts_with("__sanitizer_cov_trace_const_cmp"))
      replaceIntegers(Call, "__kraken_trace_constant");
    else
      hookLibraryCall(Call, Name);
  }

private:
  void replaceIntegers(CallInst &Call, StringRef Hook) {
    Value *First = Call.getArgOperand(0);
    hookInvertedChecksum(Call);
    // Tests against zero are about half of all comparisons, and blind mutation writes zeros anyway.
    if (const auto *Known = dyn_cast<ConstantInt>(First); Known && Known->isZero())
      Call.eraseFromParent();
    else
      replace(Call, Hook,
              {First, Call.getArgOperand(1), word(Call, First->getType()->getIntegerBitWidth() / 8)});
  }

  /// A CRC ends with an inversion, and the optimiser turns `~crc == stored` into `(crc ^ stored) == -1`. This
  /// also hooks the comparison as it was written.
  void hookInvertedChecksum(CallInst &Call) {
    using namespace PatternMatch;
    Value *Computed = nullptr;
    Value *Stored = nullptr;
    if (!match(Call.getArgOperand(0), m_AllOnes()) ||
        !match(Call.getArgOperand(1), m_Xor(m_Value(Computed), m_Value(Stored))))
      return;
    // An integer is read by a load, perhaps with its bytes swapped, or is put together from single bytes.
    if (match(Computed,
              m_CombineOr(m_Load(m_Value()), m_CombineOr(m_BSwap(m_Value()), m_Or(m_Value(), m_Value())))))
      std::swap(Computed, Stored);
    insertHook(Call, "__kraken_trace_integers",
               {IRBuilder<>(&Call).CreateNot(Computed), Stored,
                word(Call, Stored->getType()->getIntegerBitWidth() / 8)});
  }

  void replace(CallInst &Call, StringRef Hook, const HookArguments &Arguments) {
    insertHook(Call, Hook, Arguments);
    Call.eraseFromParent();
  }

  void hookLibraryCall(CallInst &Call, StringRef Name) {
    const StringRef Hook = StringSwitch<StringRef>(Name)
                               .Case("memcmp", "__kraken_trace_memory")
                               .Case("bcmp", "__kraken_trace_memory")
                               .Case("strcmp", "__kraken_trace_strings")
                               .Case("strncmp", "__kraken_trace_strings")
                               .Case("strcasecmp", "__kraken_trace_strings")
                               .Case("strncasecmp", "__kraken_trace_strings")
                               .Case("strstr", "__kraken_trace_strings")
                               .Case("strcasestr", "__kraken_trace_strings")
                               .Default("");
    if (Hook.empty() || Call.arg_size() < 2 || Call.isMustTailCall())
      return;
    Value *Length = Call.arg_size() > 2 ? Call.getArgOperand(2) : word(Call, UINT64_MAX);
    const HookArguments Arguments = {Call.getArgOperand(0), Call.getArgOperand(1), Length};
    // After the call, so that a bad pointer is reported in the program's own frame.
    if (all_of(Arguments, [](const Value *Argument) { return Argument->getType()->isIntOrPtrTy(); }))
      insertHook(*Call.getNextNode(), Hook, Arguments);
  }

  void insertHook(Instruction &Before, StringRef Name, const HookArguments &Arguments) {
    insertGatedHook(Before, Name, static_cast<uint32_t>(NextSite++), Arguments);
  }

  /// Site numbers only ration the log, so a clash is harmless. They do not depend on load addresses.
  uint64_t NextSite;
};

} // namespace

PreservedAnalyses GateComparisonsPass::run(Module &M, ModuleAnalysisManager &) {
  for (Function &F : M) {
    if (!isInstrumentable(F))
      continue;
    std::vector<CallInst *> Calls;
    for (Instruction &I : instructions(F))
      if (auto *Call = dyn_cast<CallInst>(&I); Call && Call->getCalledFunction())
        Calls.push_back(Call);
    ComparisonGater Gater(F);
    for (CallInst *Call : Calls)
      Gater.visit(*Call);
  }
  registerAtLoad(M);
  // The compiler wrapper sets this, since the code no longer shows which of UBSan's checks were asked for.
  if (const char *Words = std::getenv("KRAKEN_BUILD_WORDS"))
    recordBuildWords(M, Words);
  return PreservedAnalyses::none();
}

} // namespace kraken
