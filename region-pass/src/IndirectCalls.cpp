#include "IndirectCalls.h"

#include "llvm/ADT/SmallPtrSet.h"
#include "llvm/IR/Constants.h"
#include "llvm/IR/InstIterator.h"
#include "llvm/IR/Instructions.h"
#include "llvm/Support/xxhash.h"

using namespace llvm;

namespace kraken {
namespace {

/// The instrumentation's own tables, which list every function, have sections of their own.
bool isProgramData(const GlobalVariable &Global) {
  return Global.hasInitializer() && !Global.getName().starts_with("llvm.") &&
         !Global.getSection().contains("sancov") && !Global.getSection().contains("kraken");
}

/// Adds the functions in `Start` to `Found`. It looks into at most `Globals` of the variables that it meets.
void gatherIn(const Constant &Start, unsigned Globals, FunctionSet &Found) {
  SmallVector<const Constant *> Left = {&Start};
  SmallPtrSet<const Constant *, 16> Seen;
  while (!Left.empty()) {
    const Constant *Part = Left.pop_back_val();
    if (!Seen.insert(Part).second || isa<BlockAddress>(Part))
      continue;
    if (const auto *F = dyn_cast<Function>(Part)) {
      Found.insert(F);
    } else if (const auto *Global = dyn_cast<GlobalVariable>(Part)) {
      if (Globals > 0 && isProgramData(*Global) && !isa<ConstantData>(Global->getInitializer())) {
        Globals--;
        Left.push_back(Global->getInitializer());
      }
    } else {
      for (const Value *Operand : Part->operands())
        Left.push_back(cast<Constant>(Operand));
    }
  }
}

} // namespace

uint64_t signatureOf(const FunctionType &Type) {
  // The names of structures differ between modules, so only the kinds and the widths count.
  SmallVector<uint8_t> Shape;
  for (const llvm::Type *Part : Type.subtypes())
    Shape.append(
        {static_cast<uint8_t>(Part->getTypeID()), static_cast<uint8_t>(Part->getScalarSizeInBits())});
  return xxh3_64bits(Shape) >> 40;
}

void gatherTabled(const Value &Operand, FunctionSet &Found) {
  if (const auto *Table = dyn_cast<Constant>(&Operand); Table && !isa<ConstantData, Function>(Table))
    gatherIn(*Table, 1, Found);
}

EscapingFunctions::EscapingFunctions(const Module &M) {
  for (const GlobalVariable &Global : M.globals()) {
    if (isProgramData(Global))
      gatherIn(*Global.getInitializer(), 0, AddressTaken);
    else if (Global.hasInitializer() && Global.getName().starts_with("llvm.global_"))
      gatherIn(*Global.getInitializer(), 0, Constructors);
  }
  for (const Function &F : M)
    for (const Instruction &I : instructions(F))
      for (const Use &Operand : I.operands())
        if (const auto *Call = dyn_cast<CallBase>(&I);
            isa<Function>(Operand) && !(Call && Call->isCallee(&Operand)))
          AddressTaken.insert(cast<Function>(Operand));
}

} // namespace kraken
