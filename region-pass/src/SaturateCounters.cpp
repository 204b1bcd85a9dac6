// SanitizerCoverage's counters wrap around, so an edge that ran 256 times would look as if it had not run.
#include "Passes.h"

#include "llvm/Analysis/ValueTracking.h"
#include "llvm/IR/IRBuilder.h"
#include "llvm/IR/InlineAsm.h"
#include "llvm/IR/InstIterator.h"
#include "llvm/IR/Module.h"
#include "llvm/TargetParser/Triple.h"
#include "llvm/Transforms/Utils/Local.h"

using namespace llvm;

namespace kraken {
namespace {

/// Whether `Store` writes the result of an addition to a counter.
bool isIncrement(const StoreInst &Store) {
  const auto *Array = dyn_cast<GlobalVariable>(getUnderlyingObject(Store.getPointerOperand()));
  return Array && Array->getSection() == "__sancov_cntrs" && isa<BinaryOperator>(Store.getValueOperand());
}

/// Adds 1 only if the counter is below 255.
void saturatePortably(StoreInst &Store) {
  auto *Sum = cast<BinaryOperator>(Store.getValueOperand());
  IRBuilder<> Builder(Sum);
  Value *HasRoom = Builder.CreateICmpULT(Sum->getOperand(0), Builder.getInt8(UINT8_MAX));
  Sum->setOperand(1, Builder.CreateZExt(HasRoom, Builder.getInt8Ty()));
}

/// Does the same by a comparison and an addition of the carry, both in memory. LLVM makes five instructions
/// of the portable form, with which a tight loop runs a third more slowly. A branch is slower in large
/// programs.
void saturateOnX86(StoreInst &Store) {
  IRBuilder<> Builder(&Store);
  Value *Counter = Store.getPointerOperand();
  auto *Type = FunctionType::get(Builder.getVoidTy(), {Counter->getType(), Counter->getType()}, false);
  CallInst *Call = Builder.CreateCall(
      InlineAsm::get(Type, "cmpb $$255, $0\n\tadcb $$0, $0", "=*m,*m,~{flags}", false), {Counter, Counter});
  for (const unsigned Operand : {0, 1})
    Call->addParamAttr(Operand,
                       Attribute::get(Store.getContext(), Attribute::ElementType, Builder.getInt8Ty()));
  // These are for the passes that may follow, as under LTO or in rustc.
  Call->setOnlyAccessesArgMemory();
  Call->setDoesNotThrow();
  Call->addFnAttr(Attribute::WillReturn);
  Call->setNoSanitizeMetadata();
  Value *Sum = Store.getValueOperand();
  Store.eraseFromParent();
  RecursivelyDeleteTriviallyDeadInstructions(Sum);
}

} // namespace

PreservedAnalyses SaturateCountersPass::run(Module &M, ModuleAnalysisManager &) {
  std::vector<StoreInst *> Increments;
  for (Function &F : M)
    for (Instruction &I : instructions(F))
      if (auto *Store = dyn_cast<StoreInst>(&I); Store && isIncrement(*Store))
        Increments.push_back(Store);
  const auto Saturate = Triple(M.getTargetTriple()).isX86() ? saturateOnX86 : saturatePortably;
  for (StoreInst *Store : Increments)
    Saturate(*Store);
  return PreservedAnalyses::none();
}

} // namespace kraken
