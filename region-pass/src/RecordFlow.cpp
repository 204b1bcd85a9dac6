// Writes one record for each function. fuzzer/coverage/src/flow.rs reads them.
//
// A record begins with two 32-bit numbers: the distance from it to the function's counters, and the length of
// the rest. The rest is made of LEB128 numbers, in which a missing one is 0 and others are raised by 1, of
// lists that begin with their length, and of strings that are such lists of bytes:
//
//   record = [name], [block], [function, file, line], signature, is constructor, [symbol], [symbol], [extra]
//   block  = counter?, dominator, [scope, line], scope?, line, site?, [successor, has case, case], [symbol]
//   extra  = [signature], tested symbol?, tests an allocation, returns, [lines so far, symbol's index?]
//
// The names are the symbols of the function and of its aliases, by which C++ calls constructors. A scope is
// an index into the list of functions, which has this one and all that are inlined into it. The two lists of
// symbols are the functions in the tables that it names, and those whose addresses its module takes. Each
// block has an extra: the signatures of its calls through pointers, the function whose result its branch
// tests, whether it ends in a return, and the calls that may never come back.
#include "IndirectCalls.h"
#include "Linkage.h"
#include "Passes.h"

#include "llvm/ADT/MapVector.h"
#include "llvm/ADT/PostOrderIterator.h"
#include "llvm/ADT/SetVector.h"
#include "llvm/ADT/SmallString.h"
#include "llvm/Demangle/Demangle.h"
#include "llvm/IR/DebugInfoMetadata.h"
#include "llvm/IR/Dominators.h"
#include "llvm/IR/Instructions.h"
#include "llvm/IR/Operator.h"
#include "llvm/Support/LEB128.h"
#include "llvm/Support/Path.h"
#include "llvm/Support/xxhash.h"
#include "llvm/Transforms/Utils/ModuleUtils.h"

using namespace llvm;

namespace kraken {
namespace {

/// One of the program's blocks, which the sanitizers and our hooks may have cut into several.
struct FlowBlock {
  SmallVector<const BasicBlock *> Parts;
  std::optional<uint64_t> Counter;
  unsigned Dominator;
  /// For each call, how many of its lines have begun by then, and the callee's index among its symbols.
  SmallVector<std::pair<unsigned, std::optional<uint64_t>>, 0> Calls = {};
};

/// The same for a function and for each reference to it, in any object file.
uint64_t symbolOf(const GlobalValue &F) {
  const StringRef Unit = F.hasLocalLinkage() ? StringRef(F.getParent()->getSourceFileName()) : "";
  return xxh3_64bits((Unit + F.getName()).str()) >> 16;
}

/// The function that `Operand` names, unless it is a builtin or a part of the instrumentation.
const Function *namedFunction(const Value &Operand) {
  const auto *Named = dyn_cast<Function>(Operand.stripPointerCastsAndAliases());
  return Named && !Named->isIntrinsic() && !isInstrumentation(*Named) ? Named : nullptr;
}

const Value *withoutCasts(const Value *Operand) {
  while (const auto *Cast = dyn_cast<Operator>(Operand)) {
    if (!Instruction::isCast(Cast->getOpcode()))
      break;
    Operand = Cast->getOperand(0);
  }
  return Operand;
}

/// What `Condition` compares: the operands of its comparisons, and of a `memcmp` or the like among those.
void gatherCompared(const Value *Condition, unsigned Depth, SmallPtrSetImpl<const Value *> &Compared) {
  Condition = withoutCasts(Condition);
  if (!isa<ConstantInt>(Condition))
    Compared.insert(Condition);
  const auto *Step = dyn_cast<Instruction>(Condition);
  if (Depth > 0 && Step && (Step->getType()->isIntegerTy(1) || isa<CallInst>(Step)))
    for (const Value *Operand : Step->operands())
      gatherCompared(Operand, Depth - 1, Compared);
}

/// The call whose result `Condition` compares with a constant, in `Block`. Without optimisation that goes
/// through memory.
const CallBase *testedCall(const Value *Condition, const FlowBlock &Block) {
  const Value *Tested = withoutCasts(Condition);
  if (const auto *Test = dyn_cast<ICmpInst>(Tested); Test && isa<Constant>(Test->getOperand(1)))
    Tested = withoutCasts(Test->getOperand(0));
  if (const auto *Load = dyn_cast<LoadInst>(Tested))
    for (const BasicBlock *Part : Block.Parts)
      for (const Instruction &I : *Part)
        if (const auto *Store = dyn_cast<StoreInst>(&I);
            Store && Store->getPointerOperand() == Load->getPointerOperand())
          Tested = withoutCasts(Store->getValueOperand());
  return dyn_cast<CallBase>(Tested);
}

/// Whether `Call` allocates memory. A library's own allocator is known by its name, and a hook by its type.
bool isAllocation(const CallBase &Call) {
  if (!Call.getType()->isPointerTy())
    return false;
  if (Call.isIndirectCall())
    return Call.arg_size() == 1 && Call.getArgOperand(0)->getType()->isIntegerTy();
  const std::string Name = Call.getCalledOperand()->getName().lower();
  return Call.hasFnAttr(Attribute::AllocSize) || StringRef(Name).contains("alloc") ||
         StringRef(Name).ends_with("dup");
}

class FlowWriter {
public:
  explicit FlowWriter(Function &F) : F(F), Out(Bytes) { findBlocks(); }

  /// The record, if the function has counters. It says that the addresses of `AddressTaken` are taken.
  GlobalVariable *emit(bool IsConstructor, ArrayRef<const Function *> AddressTaken) {
    if (!Counters)
      return nullptr;
    Scopes.insert({{F.getSubprogram(), F.getSubprogram() ? F.getSubprogram()->getFile() : nullptr}, 0});
    SmallVector<const GlobalValue *> Names = {&F};
    for (const User *Other : F.users())
      if (const auto *Alias = dyn_cast<GlobalAlias>(Other))
        Names.push_back(Alias);
    symbols(Names);
    number(Blocks.size());
    for (FlowBlock &Block : Blocks)
      writeBlock(Block);
    number(Scopes.size());
    for (const auto &[Subprogram, File] : make_first_range(Scopes))
      writeScope(Subprogram, File);
    number(signatureOf(*F.getFunctionType()));
    number(IsConstructor);
    symbols(Tabled.getArrayRef().take_front(MaxTabled));
    symbols(AddressTaken);
    number(Blocks.size());
    for (const FlowBlock &Block : Blocks)
      writeExtra(Block);

    Module &M = *F.getParent();
    Type *Word = Type::getInt32Ty(M.getContext());
    Type *Address = M.getDataLayout().getIntPtrType(M.getContext());
    Constant *Rest = ConstantDataArray::getString(M.getContext(), Bytes, false);
    const auto Record = [&](Constant *Distance) {
      return ConstantStruct::getAnon({Distance, ConstantInt::get(Word, Bytes.size()), Rest}, true);
    };
    GlobalVariable *Global = addToSection(M, FlowSection, Record(ConstantInt::get(Word, 0)), &F);
    Constant *Distance = ConstantExpr::getSub(ConstantExpr::getPtrToInt(Counters, Address),
                                              ConstantExpr::getPtrToInt(Global, Address));
    Global->setInitializer(Record(ConstantExpr::getTruncOrBitCast(Distance, Word)));
    return Global;
  }

private:
  std::optional<uint64_t> counterIn(BasicBlock &Block) {
    const DataLayout &Layout = F.getParent()->getDataLayout();
    for (Instruction &I : Block) {
      auto *Store = dyn_cast<StoreInst>(&I);
      if (!Store)
        continue;
      APInt Offset(Layout.getIndexTypeSizeInBits(Store->getPointerOperandType()), 0);
      auto *Array = dyn_cast<GlobalVariable>(
          Store->getPointerOperand()->stripAndAccumulateConstantOffsets(Layout, Offset, true));
      if (Array && Array->getSection() == "__sancov_cntrs" && (!Counters || Counters == Array)) {
        Counters = Array;
        return Offset.getZExtValue();
      }
    }
    return std::nullopt;
  }

  /// Each block comes after the one that dominates it.
  void findBlocks() {
    const DominatorTree Tree(F);
    for (BasicBlock *Part : ReversePostOrderTraversal<Function *>(&F)) {
      const DomTreeNode *Above = Tree.getNode(Part)->getIDom();
      const unsigned Dominator = Above ? Numbers[Above->getBlock()] : 0;
      const std::optional<uint64_t> Counter = counterIn(*Part);
      const bool IsRest = Above && !Counter && !Above->getBlock()->getTerminator()->hasMetadata(BranchTag);
      Numbers[Part] = IsRest ? Dominator : Blocks.size();
      if (IsRest)
        Blocks[Dominator].Parts.push_back(Part);
      else
        Blocks.push_back({{Part}, Counter, Dominator});
    }
  }

  void number(uint64_t Number) { encodeULEB128(Number, Out); }
  void optional(std::optional<uint64_t> Number) { number(Number ? *Number + 1 : 0); }
  void text(StringRef Text) {
    number(Text.size());
    Out << Text;
  }

  template <typename List> void symbols(const List &Functions) {
    number(Functions.size());
    for (const GlobalValue *Each : Functions)
      number(symbolOf(*Each));
  }

  void writeExtra(const FlowBlock &Block) {
    SetVector<uint64_t> Signatures;
    const CallBase *Tested = nullptr;
    for (const BasicBlock *Part : Block.Parts) {
      for (const Instruction &I : *Part)
        if (const auto *Call = dyn_cast<CallBase>(&I); Call && Call->isIndirectCall())
          Signatures.insert(signatureOf(*Call->getFunctionType()));
      if (const Value *Condition = conditionOf(*Part->getTerminator()))
        Tested = testedCall(Condition, Block);
    }
    number(Signatures.size());
    for (const uint64_t Signature : Signatures)
      number(Signature);
    const Function *Callee = Tested ? namedFunction(*Tested->getCalledOperand()) : nullptr;
    optional(Callee ? std::optional(symbolOf(*Callee)) : std::nullopt);
    number(Tested && isAllocation(*Tested));
    number(
        any_of(Block.Parts, [](const BasicBlock *Part) { return isa<ReturnInst>(Part->getTerminator()); }));
    number(Block.Calls.size());
    for (const auto &[Lines, Index] : Block.Calls) {
      number(Lines);
      optional(Index);
    }
  }

  unsigned scopeOf(const DILocation &Location) {
    const unsigned Next = Scopes.size();
    return Scopes.insert({{Location.getScope()->getSubprogram(), Location.getFile()}, Next}).first->second;
  }

  void writeScope(const DISubprogram *Subprogram, const DIFile *File) {
    StringRef Name = F.getName();
    if (Subprogram)
      Name = Subprogram->getLinkageName().empty() ? Subprogram->getName() : Subprogram->getLinkageName();
    text(demangle(Name));
    SmallString<128> Path(File ? File->getFilename() : StringRef(F.getParent()->getSourceFileName()));
    if (File && sys::path::is_relative(Path)) {
      Path = File->getDirectory();
      sys::path::append(Path, File->getFilename());
    }
    sys::path::remove_dots(Path);
    text(Path);
    // A macro or a #line can put a part of a function in another file than its start.
    number(Subprogram && Subprogram->getFile() == File ? Subprogram->getLine() : 0);
  }

  void writeBlock(FlowBlock &Block) {
    SetVector<std::pair<unsigned, unsigned>> Lines;
    SetVector<uint64_t> Symbols;
    for (const BasicBlock *Part : Block.Parts)
      for (const Instruction &I : *Part) {
        gather(I, Lines, Symbols);
        const auto *Call = dyn_cast<CallInst>(&I);
        if (!Call || (Call->hasFnAttr(Attribute::WillReturn) && Call->doesNotThrow()))
          continue;
        if (Call->isIndirectCall())
          Block.Calls.emplace_back(Lines.size(), std::nullopt);
        else if (const Function *Callee = namedFunction(*Call->getCalledOperand());
                 Callee && Symbols.contains(symbolOf(*Callee)))
          Block.Calls.emplace_back(Lines.size(), find(Symbols, symbolOf(*Callee)) - Symbols.begin());
      }
    optional(Block.Counter);
    number(Block.Dominator);
    number(Lines.size());
    for (const auto &[Scope, Line] : Lines) {
      number(Scope);
      number(Line);
    }
    writeBranch(Block);
    writeSuccessors(Block);
    number(Symbols.size());
    for (const uint64_t Symbol : Symbols)
      number(Symbol);
  }

  /// A function whose address is taken counts as called.
  void gather(const Instruction &I, SetVector<std::pair<unsigned, unsigned>> &Lines,
              SetVector<uint64_t> &Symbols) {
    if (isa<PHINode>(I) || I.isDebugOrPseudoInst() || I.isLifetimeStartOrEnd() ||
        I.hasMetadata(LLVMContext::MD_nosanitize))
      return;
    // The block that holds the counter of an edge has only a jump, with the line of the branch before it.
    if (!I.isTerminator() || I.hasMetadata(BranchTag))
      for (const DILocation *Location = I.getDebugLoc(); Location; Location = Location->getInlinedAt())
        if (Location->getLine() != 0)
          Lines.insert({scopeOf(*Location), Location->getLine()});
    for (const Value *Operand : I.operands())
      gatherTabled(*Operand, Tabled);
    for (const Value *Operand : I.operands())
      if (const auto *Callee = namedFunction(*Operand))
        Symbols.insert(symbolOf(*Callee));
  }

  static const Value *conditionOf(const Instruction &End) {
    const bool IsOwn = End.hasMetadata(BranchTag) && !End.hasMetadata(LLVMContext::MD_nosanitize);
    const bool Decides = End.getNumSuccessors() > 1 && !isa<CallBase>(End);
    return IsOwn && Decides ? End.getOperand(0) : nullptr;
  }

  void writeBranch(const FlowBlock &Block) {
    std::optional<uint64_t> Scope;
    unsigned Line = 0;
    SmallPtrSet<const Value *, 8> Compared;
    for (const BasicBlock *Part : Block.Parts) {
      const Value *Condition = conditionOf(*Part->getTerminator());
      if (!Condition)
        continue;
      gatherCompared(Condition, 3, Compared);
      const DILocation *Location = Part->getTerminator()->getDebugLoc();
      if (const auto *Test = dyn_cast<Instruction>(Condition); Test && !(Location && Location->getLine()))
        Location = Test->getDebugLoc();
      Scope = Location ? scopeOf(*Location) : 0;
      Line = Location ? Location->getLine() : 0;
    }
    optional(Scope);
    number(Line);
    optional(siteIn(Block, Compared));
  }

  /// The site of the last hook that logs one of `Compared`.
  static std::optional<uint64_t> siteIn(const FlowBlock &Block,
                                        const SmallPtrSetImpl<const Value *> &Compared) {
    std::optional<uint64_t> Site;
    for (const BasicBlock *Part : Block.Parts)
      for (const Instruction &I : *Part)
        if (const auto *Call = dyn_cast<CallInst>(&I);
            Call && Call->getCalledOperand()->getName().starts_with("__kraken_trace_") &&
            any_of(Call->args(), [&](const Value *Word) { return Compared.contains(withoutCasts(Word)); }))
          Site = cast<ConstantInt>(Call->getArgOperand(0))->getZExtValue();
    return Site;
  }

  void writeSuccessors(const FlowBlock &Block) {
    MapVector<unsigned, const ConstantInt *> Successors;
    for (const BasicBlock *Part : Block.Parts) {
      if (const auto *Switch = dyn_cast<SwitchInst>(Part->getTerminator()))
        for (const auto &Case : Switch->cases())
          Successors.insert({Numbers[Case.getCaseSuccessor()], Case.getCaseValue()});
      for (const BasicBlock *Next : successors(Part))
        if (Numbers[Next] != Numbers[Part])
          Successors.insert({Numbers[Next], nullptr});
    }
    number(Successors.size());
    for (const auto &[Next, Case] : Successors) {
      number(Next);
      number(Case != nullptr);
      number(Case ? Case->getLimitedValue() : 0);
    }
  }

  /// The most functions in tables that one record lists.
  static constexpr size_t MaxTabled = 256;

  Function &F;
  FunctionSet Tabled;
  GlobalVariable *Counters = nullptr;
  std::vector<FlowBlock> Blocks;
  DenseMap<const BasicBlock *, unsigned> Numbers;
  MapVector<std::pair<DISubprogram *, DIFile *>, unsigned> Scopes;
  std::string Bytes;
  raw_string_ostream Out;
};

} // namespace

PreservedAnalyses RecordFlowPass::run(Module &M, ModuleAnalysisManager &) {
  std::vector<GlobalValue *> Records;
  const EscapingFunctions Escaping(M);
  // The linker may drop any one record, so a function that is defined here says of itself that its address is
  // taken.
  SmallVector<const Function *> Foreign;
  copy_if(Escaping.AddressTaken, std::back_inserter(Foreign),
          [](const Function *F) { return F->isDeclaration(); });
  for (Function &F : M) {
    if (!isInstrumentable(F))
      continue;
    SmallVector<const Function *> Taken = Foreign;
    if (Escaping.AddressTaken.contains(&F))
      Taken.push_back(&F);
    if (GlobalVariable *Record = FlowWriter(F).emit(Escaping.Constructors.contains(&F), Taken)) {
      Records.push_back(Record);
      Foreign.clear();
    }
  }
  // The linker keeps a record for as long as its function's group.
  appendToCompilerUsed(M, Records);
  return PreservedAnalyses::none();
}

} // namespace kraken
