#include "GatedHooks.h"
#include "Linkage.h"

#include "llvm/IR/IRBuilder.h"
#include "llvm/IR/MDBuilder.h"
#include "llvm/Transforms/Utils/BasicBlockUtils.h"

using namespace llvm;

namespace kraken {

Constant *word(const Instruction &Near, uint64_t Number) {
  return ConstantInt::get(Type::getInt64Ty(Near.getContext()), Number);
}

void insertGatedHook(Instruction &Before, StringRef Name, uint32_t Site, const HookArguments &Arguments) {
  Module &M = *Before.getModule();
  IRBuilder<> Builder(&Before);
  Type *Word = Builder.getInt64Ty();
  LoadInst *Gate = Builder.CreateLoad(Builder.getInt8Ty(), tracingGate(M));
  Gate->setNoSanitizeMetadata();
  MDNode *Unlikely = MDBuilder(M.getContext()).createUnlikelyBranchWeights();
  Builder.SetInsertPoint(SplitBlockAndInsertIfThen(Builder.CreateIsNotNull(Gate), &Before, false, Unlikely));

  SmallVector<Value *> Words = {Builder.getInt32(Site)};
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

} // namespace kraken
