#include "Linkage.h"
#include "Passes.h"

#include "llvm/ADT/SetVector.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Analysis/ValueTracking.h"
#include "llvm/IR/Constants.h"
#include "llvm/IR/InstIterator.h"
#include "llvm/IR/IntrinsicInst.h"
#include "llvm/Transforms/Utils/ModuleUtils.h"

using namespace llvm;

namespace kraken {
namespace {

constexpr size_t MinTokenBytes = 2;
constexpr size_t MaxTokenBytes = 2048;

enum class TokenKind : char {
  /// Text that the program holds, for whatever purpose.
  Text = 0,
  /// Bytes that the program passes to a function that compares.
  Compared = 1,
};

using Tokens = SetVector<StringRef>;

/// Collects the character arrays in `Data`, which may be a table of structs.
void collectText(const Constant *Data, Tokens &Texts) {
  SmallVector<const Constant *> Pending = {Data};
  while (!Pending.empty()) {
    const Constant *Next = Pending.pop_back_val();
    if (const auto *Array = dyn_cast<ConstantDataArray>(Next); Array && Array->isString()) {
      const StringRef Text = Array->getAsString().rtrim('\0');
      if (all_of(Text, [](char C) { return isPrint(C) || isSpace(C); }))
        Texts.insert(Text);
    } else if (isa<ConstantAggregate>(Next)) {
      for (const Value *Element : Next->operand_values())
        Pending.push_back(cast<Constant>(Element));
    }
  }
}

/// File, function and type names that the compiler made, and the plugin's own data.
bool isCompilerMade(const GlobalVariable &Global) {
  const StringRef Name = Global.getName();
  return Global.hasSection() || Name.starts_with("__PRETTY_FUNCTION__") || Name.starts_with("__func__") ||
         Name.starts_with("__FUNCTION__") || Name.starts_with("_ZTS") || Name.starts_with(".src");
}

void collectCompared(const CallBase &Call, Tokens &Compared) {
  const Function *Callee = Call.getCalledFunction();
  if (!Callee || isa<IntrinsicInst>(Call))
    return;
  const StringRef Name = Callee->getName();
  if (!Name.contains_insensitive("cmp") && !Name.contains_insensitive("compare") &&
      !Name.contains_insensitive("equal") && Name != "strstr" && Name != "memmem")
    return;
  const auto *Length = Call.arg_size() == 3 ? dyn_cast<ConstantInt>(Call.getArgOperand(2)) : nullptr;
  const bool IsBinary = Length && (Name == "memcmp" || Name == "bcmp");
  for (const Value *Argument : Call.args()) {
    StringRef Bytes;
    if (Argument->getType()->isPointerTy() && getConstantStringInfo(Argument, Bytes, !IsBinary))
      Compared.insert(IsBinary ? Bytes.take_front(Length->getLimitedValue()) : Bytes);
  }
}

void encodeTokens(const Tokens &All, TokenKind Kind, raw_ostream &Out) {
  for (const StringRef Token : All)
    if (Token.size() >= MinTokenBytes && Token.size() <= MaxTokenBytes)
      Out << static_cast<char>(Kind) << static_cast<char>(Token.size() % 256)
          << static_cast<char>(Token.size() / 256) << Token;
}

} // namespace

PreservedAnalyses GatherTokensPass::run(Module &M, ModuleAnalysisManager &) {
  Tokens Texts;
  for (const GlobalVariable &Global : M.globals())
    if (Global.isConstant() && Global.hasInitializer() && !isCompilerMade(Global))
      collectText(Global.getInitializer(), Texts);
  Tokens Compared;
  for (const Function &F : M)
    for (const Instruction &I : instructions(F))
      if (const auto *Call = dyn_cast<CallBase>(&I))
        collectCompared(*Call, Compared);

  std::string Encoded;
  raw_string_ostream Out(Encoded);
  encodeTokens(Texts, TokenKind::Text, Out);
  encodeTokens(Compared, TokenKind::Compared, Out);
  if (Encoded.empty())
    return PreservedAnalyses::all();
  Constant *Data = ConstantDataArray::getString(M.getContext(), Encoded, false);
  appendToUsed(M, {addToSection(M, TokensSection, Data, nullptr)});
  registerAtLoad(M);
  return PreservedAnalyses::none();
}

} // namespace kraken
