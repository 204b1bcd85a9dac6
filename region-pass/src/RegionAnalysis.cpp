#include "RegionAnalysis.h"
#include "Linkage.h"

#include "llvm/ADT/SetVector.h"
#include "llvm/Analysis/DominanceFrontier.h"
#include "llvm/Analysis/PostDominators.h"
#include "llvm/Analysis/RegionInfo.h"
#include "llvm/Analysis/RegionIterator.h"
#include "llvm/IR/Dominators.h"
#include "llvm/IR/IRBuilder.h"
#include "llvm/IR/IntrinsicInst.h"
#include "llvm/Transforms/Utils/BasicBlockUtils.h"
#include "llvm/Transforms/Utils/Cloning.h"

using namespace llvm;

namespace kraken {
namespace {

using Blocks = SmallSetVector<BasicBlock *, 8>;

/// Fewer blocks cannot hold a branch and its join.
constexpr unsigned MinValuableBlocks = 3;

bool callsPrefix(const Instruction &I, ArrayRef<StringRef> Prefixes) {
  const auto *Call = dyn_cast<CallBase>(&I);
  const Function *Callee = Call ? Call->getCalledFunction() : nullptr;
  return Callee && any_of(Prefixes, [&](StringRef Prefix) { return Callee->getName().starts_with(Prefix); });
}

/// Whether `I` leads into more of the program, rather than into a builtin or instrumentation.
bool isRealCall(const Instruction &I) {
  const auto *Call = dyn_cast<CallBase>(&I);
  const Function *Callee = Call ? Call->getCalledFunction() : nullptr;
  return Call && !isa<IntrinsicInst>(Call) && !Call->isInlineAsm() && !(Callee && isInstrumentation(*Callee));
}

/// Line 16: a region is worth exploring if it holds a call or enough blocks.
template <typename Range> bool isValuable(Range &&Members) {
  unsigned Count = 0;
  for (const BasicBlock *Block : Members)
    if (++Count >= MinValuableBlocks || any_of(*Block, isRealCall))
      return true;
  return false;
}

class Partition {
public:
  explicit Partition(Function &F) : Dominators(F), PostDominators(F) {
    Frontier.analyze(Dominators);
    Regions.recalculate(F, &Dominators, &PostDominators, &Frontier);
  }

  /// Lines 4-17 for one block: adds those of its successors that begin a region to mark.
  void addEntriesAfter(BasicBlock &Block, RegionRule Rule, Blocks &Entries) {
    const Blocks Arms(succ_begin(&Block), succ_end(&Block));
    if (Arms.size() < 2 || isa<InvokeInst>(Block.getTerminator()) || !Dominators.isReachableFromEntry(&Block))
      return;
    if (Rule == RegionRule::Sese && isIfWithoutElse(Arms))
      return;
    for (BasicBlock *Arm : Arms)
      if (Rule == RegionRule::Sese ? beginsValuableRegion(Arm) : beginsValuableSubtree(&Block, Arm))
        Entries.insert(Arm);
  }

private:
  /// Line 9.
  [[nodiscard]] bool isIfWithoutElse(const Blocks &Arms) const {
    return Arms.size() == 2 &&
           (PostDominators.dominates(Arms[0], Arms[1]) || PostDominators.dominates(Arms[1], Arms[0]));
  }

  /// Lines 12-14. `RegionInfo` makes no one-block regions, but the paper counts them.
  BasicBlock *exitOfRegionAt(BasicBlock *Entry) const {
    const Region *Innermost = Regions.getRegionFor(Entry);
    if (Innermost && !Innermost->isTopLevelRegion() && Innermost->getEntry() == Entry)
      return Innermost->getExit();
    return Entry->getUniquePredecessor() ? Entry->getUniqueSuccessor() : nullptr;
  }

  /// Lines 12-16: joins the regions that follow in sequence, then judges the whole.
  bool beginsValuableRegion(BasicBlock *Entry) {
    BasicBlock *Exit = exitOfRegionAt(Entry);
    if (!Exit)
      return false;
    auto Whole = std::make_unique<Region>(Entry, Exit, &Regions, &Dominators);
    // Expanding only adds blocks, so it can stop as soon as the region is valuable.
    while (!isValuable(Whole->blocks())) {
      Whole.reset(Whole->getExpandedRegion());
      if (!Whole || !Whole->getExit() || Whole->getExit() == Entry)
        return false;
    }
    return true;
  }

  bool beginsValuableSubtree(BasicBlock *Branch, BasicBlock *Arm) const {
    return Dominators.properlyDominates(Branch, Arm) && !PostDominators.dominates(Arm, Branch) &&
           isValuable(map_range(depth_first(Dominators.getNode(Arm)),
                                [](const DomTreeNode *Node) { return Node->getBlock(); }));
  }

  DominatorTree Dominators;
  PostDominatorTree PostDominators;
  DominanceFrontier Frontier;
  RegionInfo Regions;
};

Blocks partition(Function &F, RegionRule Rule) {
  Partition Analysis(F);
  Blocks Entries;
  for (BasicBlock &Block : F)
    Analysis.addEntriesAfter(Block, Rule, Entries);
  return Entries;
}

bool reportsFailedCheck(const BasicBlock &Block) {
  return any_of(Block, [](const Instruction &I) {
    return callsPrefix(I, {"__ubsan_handle_", "llvm.ubsantrap", "__asan_report_", "__msan_warning"});
  });
}

/// Makes every sanitizer check pass, and joins the blocks that the checks had split.
void removeChecks(Function &F) {
  std::vector<WeakVH> Continuations;
  for (BasicBlock &Block : F) {
    auto *Branch = dyn_cast<BranchInst>(Block.getTerminator());
    if (!Branch || !Branch->isConditional())
      continue;
    BasicBlock *Passed = Branch->getSuccessor(0);
    BasicBlock *Failed = Branch->getSuccessor(1);
    if (reportsFailedCheck(*Passed) == reportsFailedCheck(*Failed))
      continue;
    if (reportsFailedCheck(*Passed))
      std::swap(Passed, Failed);
    Failed->removePredecessor(&Block);
    IRBuilder<>(Branch).CreateBr(Passed);
    Branch->eraseFromParent();
    Continuations.emplace_back(Passed);
  }
  EliminateUnreachableBlocks(F);
  for (Value *Continuation : Continuations)
    if (Continuation)
      MergeBlockIntoPredecessor(cast<BasicBlock>(Continuation));
}

/// UBSan's checks are there before any pass runs, so the analysis looks at a copy without them.
Blocks partitionWithoutChecks(Function &F, RegionRule Rule) {
  ValueToValueMapTy Copies;
  Function *Copy = CloneFunction(&F, Copies);
  DenseMap<Value *, BasicBlock *> Originals;
  for (BasicBlock &Block : F)
    Originals[Copies[&Block]] = &Block;
  removeChecks(*Copy);
  Blocks Entries;
  for (BasicBlock *Entry : partition(*Copy, Rule))
    Entries.insert(Originals[Entry]);
  Copy->eraseFromParent();
  return Entries;
}

} // namespace

std::vector<BasicBlock *> findRegionEntries(Function &F, RegionRule Rule) {
  const Blocks Entries = any_of(F, reportsFailedCheck) ? partitionWithoutChecks(F, Rule) : partition(F, Rule);
  std::vector<BasicBlock *> Ordered;
  for (BasicBlock &Block : F)
    if (Entries.contains(&Block))
      Ordered.push_back(&Block);
  return Ordered;
}

} // namespace kraken
