// Comparisons are traced in very few executions. In all others a hook costs one untaken branch:
// the call sits in a cold block, and its calling convention leaves the registers alone.
#include "Linkage.h"
#include "Passes.h"

#include "llvm/ADT/StringSwitch.h"
#include "llvm/IR/IRBuilder.h"
#include "llvm/IR/InstIterator.h"
#include "llvm/IR/MDBuilder.h"
#include "llvm/Support/xxhash.h"
#include "llvm/Transforms/Utils/BasicBlockUtils.h"

#include <cstdlib>

using namespace llvm;

namespace kraken {
namespace {

/// The runtime's hooks take a site number and three words.
using HookArguments = std::array<Value *, 3>;

class ComparisonGater {
public:
  explicit ComparisonGater(Function &F)
      : M(*F.getParent()), Word(Type::getInt64Ty(F.getContext())), NextSite(xxh3_64bits(F.getName())) {}

  void visit(CallInst &Call) {
    StringRef Name = Call.getCalledFunction()->getName();
    if (Name == "__sanitizer_cov_trace_switch")
      replace(Call, "__kraken_trace_switch", {Call.getArgOperand(0), Call.getArgOperand(1), word(0)});
    else if (Name.starts_with("__sanitizer_cov_trace_cmp"))
      replaceIntegers(Call, "__kraken_trace_integers");
    else if (Name.starts_with("__sanitizer_cov_trace_const_cmp"))
      replaceIntegers(Call, "__kraken_trace_constant");
    else
      hookLibraryCall(Call, Name);
  }

private:
  [[nodiscard]] Constant *word(uint64_t Number) const { return ConstantInt::get(Word, Number); }

  void replaceIntegers(CallInst &Call, StringRef Hook) {
    Value *First = Call.getArgOperand(0);
    // Tests against zero are about half of all comparisons, and blind mutation writes zeros anyway.
    if (const auto *Known = dyn_cast<ConstantInt>(First); Known && Known->isZero())
      Call.eraseFromParent();
    else
      replace(Call, Hook, {First, Call.getArgOperand(1), word(First->getType()->getIntegerBitWidth() / 8)});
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
    Value *Length = Call.arg_size() > 2 ? Call.getArgOperand(2) : word(UINT64_MAX);
    const HookArguments Arguments = {Call.getArgOperand(0), Call.getArgOperand(1), Length};
    // After the call, so that a bad pointer is reported in the program's own frame.
    if (all_of(Arguments, [](const Value *Argument) { return Argument->getType()->isIntOrPtrTy(); }))
      insertHook(*Call.getNextNode(), Hook, Arguments);
  }

  void insertHook(Instruction &Before, StringRef Name, const HookArguments &Arguments) {
    IRBuilder<> Builder(&Before);
    LoadInst *Gate = Builder.CreateLoad(Builder.getInt8Ty(), tracingGate(M));
    Gate->setNoSanitizeMetadata();
    MDNode *Unlikely = MDBuilder(M.getContext()).createUnlikelyBranchWeights();
    Builder.SetInsertPoint(
        SplitBlockAndInsertIfThen(Builder.CreateIsNotNull(Gate), &Before, false, Unlikely));

    SmallVector<Value *> Words = {Builder.getInt32(static_cast<uint32_t>(NextSite++))};
    for (Value *Argument : Arguments)
      Words.push_back(Argument->getType()->isPointerTy() ? Builder.CreatePtrToInt(Argument, Word)
                                                         : Builder.CreateZExtOrTrunc(Argument, Word));
    FunctionCallee Hook =
        M.getOrInsertFunction(Name, Builder.getVoidTy(), Builder.getInt32Ty(), Word, Word, Word);
    auto *Declaration = cast<Function>(Hook.getCallee());
    Declaration->setCallingConv(CallingConv::PreserveMost);
    Declaration->setDoesNotThrow();
    // The lazy binder of a shared library would not keep the registers that this convention promises.
    Declaration->addFnAttr(Attribute::NonLazyBind);
    Builder.CreateCall(Hook, Words)->setCallingConv(CallingConv::PreserveMost);
  }

  Module &M;
  IntegerType *Word;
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
