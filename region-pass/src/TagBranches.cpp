#include "Linkage.h"
#include "Passes.h"

#include "llvm/IR/InstIterator.h"
#include "llvm/IR/Instructions.h"

using namespace llvm;

namespace kraken {

PreservedAnalyses TagBranchesPass::run(Module &M, ModuleAnalysisManager &) {
  MDNode *Tag = MDNode::get(M.getContext(), {});
  for (Function &F : M) {
    if (!isInstrumentable(F))
      continue;
    // SanitizerCoverage skips a function whose first block never ends, such as one that only calls `exit`.
    if (BasicBlock &Entry = F.getEntryBlock();
        isa<UnreachableInst>(Entry.getTerminator()) && Entry.size() > 1)
      Entry.splitBasicBlock(Entry.getTerminator());
    for (Instruction &I : instructions(F)) {
      if (I.isTerminator())
        I.setMetadata(BranchTag, Tag);
      // Or the code generator makes one call of two `abort`s, and no stack can tell their bugs apart.
      if (auto *Call = dyn_cast<CallBase>(&I); Call && Call->doesNotReturn())
        Call->setCannotMerge();
      // A function that ends in `free` must be in ASan's stack. Interpreters jump through pointers, and still
      // can.
      if (auto *Call = dyn_cast<CallInst>(&I); Call && Call->getTailCallKind() == CallInst::TCK_Tail &&
                                               Call->getCalledFunction() && Call->getCalledFunction() != &F &&
                                               F.hasFnAttribute(Attribute::SanitizeAddress))
        Call->setTailCallKind(CallInst::TCK_None);
    }
  }
  return PreservedAnalyses::none();
}

} // namespace kraken
