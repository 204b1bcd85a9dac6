// SanitizerCoverage's counters wrap around, so an edge that ran 256 times would look as if it had not run.
#include "Passes.h"

#include "llvm/Analysis/ValueTracking.h"
#include "llvm/IR/IRBuilder.h"
#include "llvm/IR/InstIterator.h"
#include "llvm/IR/Module.h"

using namespace llvm;

namespace kraken {
namespace {

/// Returns the addition whose result `I` stores, if that is a store to a counter.
BinaryOperator *incrementStoredBy(Instruction &I) {
  auto *Store = dyn_cast<StoreInst>(&I);
  const auto *Array =
      Store ? dyn_cast<GlobalVariable>(getUnderlyingObject(Store->getPointerOperand())) : nullptr;
  if (!Array || Array->getSection() != "__sancov_cntrs")
    return nullptr;
  return dyn_cast<BinaryOperator>(Store->getValueOperand());
}

} // namespace

PreservedAnalyses SaturateCountersPass::run(Module &M, ModuleAnalysisManager &) {
  for (Function &F : M) {
    for (Instruction &I : instructions(F)) {
      if (BinaryOperator *Increment = incrementStoredBy(I)) {
        // On x86-64 this becomes a comparison and an addition of the carry, with no branch.
        IRBuilder<> Builder(Increment);
        Value *HasRoom = Builder.CreateICmpULT(Increment->getOperand(0), Builder.getInt8(UINT8_MAX));
        Increment->setOperand(1, Builder.CreateZExt(HasRoom, Builder.getInt8Ty()));
      }
    }
  }
  return PreservedAnalyses::none();
}

} // namespace kraken
