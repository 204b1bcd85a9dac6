// Hooks the instructions that have a score. The runtime's side is fuzzer/runtime/shim/scores.c.
#include "GatedHooks.h"

#include "llvm/Analysis/ValueTracking.h"
#include "llvm/IR/GetElementPtrTypeIterator.h"
#include "llvm/IR/InstIterator.h"
#include "llvm/IR/IntrinsicInst.h"
#include "llvm/IR/Module.h"
#include "llvm/Support/xxhash.h"

#include <optional>
#include <vector>

using namespace llvm;

namespace kraken {
namespace {

/// The low bits of a hook's site. Each comment names the hook's three words.
enum ScoreKind : uint8_t {
  /// The address of an entry, that of its table, and a hash of the table's name.
  Table,
  /// Two factors of the size.
  Allocation,
  /// An index, and the length of its array.
  Index,
  /// The destination, the source and the length.
  Copy,
  /// For these four: the operands of an operation that is checked for overflow, and their width in bytes.
  Sum,
  Product,
  SignedSum,
  SignedProduct,
  Kinds
};

struct ScoreHook {
  Instruction *Before;
  ScoreKind Kind;
  HookArguments Arguments;
};

bool isFailure(const Instruction &I) {
  const auto *Call = dyn_cast<CallBase>(&I);
  if (!Call)
    return false;
  const StringRef Name = Call->getCalledOperand()->getName();
  if (Name.starts_with("__ubsan_handle"))
    return true;
  // Other functions that do not return, such as those that call `longjmp`, report errors in the input.
  return Call->doesNotReturn() &&
         (Name.contains_insensitive("assert") || Name.contains("panic") || Name.contains("abort") ||
          Name.contains("_fail") || Name.ends_with("trap"));
}

/// A block may only count an edge, and leave the failure to the next.
bool startsFailure(const BasicBlock *Block) {
  constexpr int MaxBlocks = 3;
  for (int Step = 0; Block && Step < MaxBlocks; Step++, Block = Block->getUniqueSuccessor())
    if (any_of(*Block, isFailure))
      return true;
  return false;
}

bool isWord(const Value *Operand) {
  return Operand->getType()->isIntegerTy() && Operand->getType()->getIntegerBitWidth() <= 64;
}

std::optional<ScoreHook> hookOfLoad(LoadInst &Load) {
  Value *Address = Load.getPointerOperand();
  auto *Global = dyn_cast<GlobalVariable>(getUnderlyingObject(Address));
  if (!Global || !Global->isConstant() || isa<Constant>(Address->stripInBoundsConstantOffsets()))
    return std::nullopt;
  return ScoreHook{&Load, Table, {Address, Global, word(Load, xxh3_64bits(Global->getName()))}};
}

const Type *typeOfVariable(const Value *Address) {
  if (const auto *Local = dyn_cast<AllocaInst>(Address))
    return Local->getAllocatedType();
  const auto *Global = dyn_cast<GlobalVariable>(Address);
  return Global ? Global->getValueType() : nullptr;
}

/// A constant array is a table, whose entries have scores of their own.
std::optional<ScoreHook> hookOfElement(GetElementPtrInst &Element) {
  if (const auto *Global = dyn_cast<GlobalVariable>(Element.getPointerOperand());
      Global && Global->isConstant())
    return std::nullopt;
  std::optional<ScoreHook> Hook;
  const Type *Outer = typeOfVariable(Element.getPointerOperand());
  for (auto Step = gep_type_begin(Element); Step != gep_type_end(Element); ++Step) {
    const auto *Array = dyn_cast_or_null<ArrayType>(Outer);
    Outer = Step.getIndexedType();
    // An array of one element is often the start of a longer one.
    if (Array && Array->getElementType() == Outer && Array->getNumElements() > 1 &&
        !isa<Constant>(Step.getOperand()) && isWord(Step.getOperand()))
      Hook = ScoreHook{
          &Element, Index, {Step.getOperand(), word(Element, Array->getNumElements()), word(Element, 0)}};
  }
  return Hook;
}

std::optional<ScoreHook> hookOfOverflowCheck(WithOverflowInst &Check) {
  if (!isWord(Check.getLHS()) ||
      none_of(Check.users(), [](const User *Part) { return guardsFailure(*Part); }))
    return std::nullopt;
  const bool IsProduct = Check.getBinaryOp() == Instruction::Mul;
  ScoreKind Kind = IsProduct ? Product : Sum;
  if (Check.isSigned())
    Kind = IsProduct ? SignedProduct : SignedSum;
  else if (Check.getBinaryOp() == Instruction::Sub)
    return ScoreHook{&Check, Index, {Check.getRHS(), Check.getLHS(), word(Check, 0)}};
  return ScoreHook{
      &Check,
      Kind,
      {Check.getLHS(), Check.getRHS(), word(Check, Check.getLHS()->getType()->getIntegerBitWidth() / 8)}};
}

std::optional<ScoreHook> hookOfCall(CallBase &Call) {
  const StringRef Name = Call.getCalledOperand()->getName();
  if (isa<MemTransferInst>(Call) || Name == "__asan_memcpy" || Name == "__asan_memmove") {
    if (Call.arg_size() < 3 || isa<Constant>(Call.getArgOperand(2)))
      return std::nullopt;
    return ScoreHook{&Call, Copy, {Call.getArgOperand(0), Call.getArgOperand(1), Call.getArgOperand(2)}};
  }
  const Attribute Size = Call.getFnAttr(Attribute::AllocSize);
  if (!Size.isValid())
    return std::nullopt;
  const auto [First, Second] = Size.getAllocSizeArgs();
  const HookArguments Arguments = {Call.getArgOperand(First),
                                   Second ? Call.getArgOperand(*Second) : word(Call, 1), word(Call, 0)};
  if (all_of(Arguments, [](const Value *Argument) { return isa<Constant>(Argument); }))
    return std::nullopt;
  return ScoreHook{&Call, Allocation, Arguments};
}

std::optional<ScoreHook> hookOf(Instruction &I) {
  if (auto *Check = dyn_cast<WithOverflowInst>(&I))
    return hookOfOverflowCheck(*Check);
  if (I.hasMetadata(LLVMContext::MD_nosanitize))
    return std::nullopt;
  if (auto *Load = dyn_cast<LoadInst>(&I))
    return hookOfLoad(*Load);
  if (auto *Element = dyn_cast<GetElementPtrInst>(&I))
    return hookOfElement(*Element);
  if (auto *Call = dyn_cast<CallBase>(&I))
    return hookOfCall(*Call);
  return std::nullopt;
}

bool guardsFailure(const Value &Condition, int Depth) {
  return Condition.getType()->isIntegerTy(1) && any_of(Condition.users(), [Depth](const User *Use) {
           if (const auto *Branch = dyn_cast<BranchInst>(Use))
             return startsFailure(Branch->getSuccessor(0)) || startsFailure(Branch->getSuccessor(1));
           return Depth > 0 && isa<BinaryOperator, SelectInst>(Use) && guardsFailure(*Use, Depth - 1);
         });
}

} // namespace

bool guardsFailure(const Value &Condition) {
  // This many logical operations may lie between a condition and its branch.
  constexpr int MaxDepth = 2;
  return guardsFailure(Condition, MaxDepth);
}

void insertScoreHooks(Function &F) {
  std::vector<ScoreHook> Hooks;
  for (Instruction &I : instructions(F))
    if (const std::optional<ScoreHook> Hook = hookOf(I))
      Hooks.push_back(*Hook);
  uint64_t Site = xxh3_64bits(F.getName());
  for (const ScoreHook &Hook : Hooks)
    insertGatedHook(*Hook.Before, "__kraken_score", static_cast<uint32_t>((Site++ * Kinds) + Hook.Kind),
                    Hook.Arguments);
}

} // namespace kraken
