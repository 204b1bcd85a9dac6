#include "Linkage.h"
#include "Passes.h"

#include "llvm/Demangle/Demangle.h"
#include "llvm/IR/DebugInfoMetadata.h"
#include "llvm/IR/IRBuilder.h"
#include "llvm/Transforms/Utils/ModuleUtils.h"

using namespace llvm;

namespace kraken {
namespace {

const DILocation *firstLocation(const BasicBlock &Block) {
  for (const Instruction &I : Block)
    if (!isa<PHINode>(I) && !I.isDebugOrPseudoInst() && I.getDebugLoc() && I.getDebugLoc().getLine() != 0)
      return I.getDebugLoc().get();
  return nullptr;
}

/// Inlined code is named after the function that it was written in. Line 0 means unknown.
void describeRegion(const BasicBlock &Entry, raw_ostream &Out) {
  StringRef Name = Entry.getParent()->getName();
  StringRef File = Entry.getModule()->getSourceFileName();
  unsigned Line = 0;
  const DILocation *Location = firstLocation(Entry);
  // An optimised arm may have no line of its own; the branch that leads to it is the next best.
  if (!Location)
    Location = (*pred_begin(&Entry))->getTerminator()->getDebugLoc().get();
  if (Location) {
    if (const StringRef Written = Location->getSubprogramLinkageName(); !Written.empty())
      Name = Written;
    File = Location->getFilename();
    Line = Location->getLine();
  }
  Out << demangle(Name) << '\0' << File << '\0' << Line << '\0';
}

void markRegions(Function &F, ArrayRef<BasicBlock *> Entries, std::vector<GlobalValue *> &Added) {
  Module &M = *F.getParent();
  LLVMContext &Context = M.getContext();
  Type *MarksType = ArrayType::get(Type::getInt8Ty(Context), Entries.size());
  GlobalVariable *Marks = addToSection(M, MarksSection, Constant::getNullValue(MarksType), &F);
  std::string Names;
  raw_string_ostream NamesOut(Names);
  for (const auto &[Index, Entry] : enumerate(Entries)) {
    describeRegion(*Entry, NamesOut);
    IRBuilder<> Builder(Entry, Entry->getFirstInsertionPt());
    Builder.CreateStore(Builder.getInt8(1), Builder.CreateConstInBoundsGEP2_64(MarksType, Marks, 0, Index))
        ->setNoSanitizeMetadata();
  }
  Added.push_back(Marks);
  Added.push_back(addToSection(M, NamesSection, ConstantDataArray::getString(Context, Names, false), &F));
}

} // namespace

PreservedAnalyses MarkRegionsPass::run(Module &M, ModuleAnalysisManager &) const {
  std::vector<GlobalValue *> Added;
  for (Function &F : M) {
    if (!isInstrumentable(F))
      continue;
    if (const std::vector<BasicBlock *> Entries = findRegionEntries(F, Rule); !Entries.empty())
      markRegions(F, Entries, Added);
  }
  // Nothing in the program reads these, so they would otherwise be optimised away.
  appendToUsed(M, Added);
  registerAtLoad(M);
  return PreservedAnalyses::none();
}

} // namespace kraken
