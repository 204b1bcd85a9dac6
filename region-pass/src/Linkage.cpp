#include "Linkage.h"

#include "llvm/IR/IRBuilder.h"
#include "llvm/IR/InstIterator.h"
#include "llvm/Support/Path.h"
#include "llvm/Transforms/Utils/ModuleUtils.h"

using namespace llvm;

namespace kraken {
namespace {

/// After the sanitizers' constructors, and before any of the program's.
constexpr int ConstructorPriority = 2;

void hideFromSanitizers(GlobalVariable &Global) {
  GlobalValue::SanitizerMetadata Hidden;
  Hidden.NoAddress = true;
  Hidden.NoHWAddress = true;
  Global.setSanitizerMetadata(Hidden);
}

/// A symbol that the linker defines if the section exists, and that is null otherwise.
Constant *sectionBound(Module &M, StringRef Bound, StringRef Section) {
  auto *Symbol =
      cast<GlobalVariable>(M.getOrInsertGlobal((Bound + Section).str(), Type::getInt8Ty(M.getContext())));
  Symbol->setLinkage(GlobalValue::ExternalWeakLinkage);
  Symbol->setVisibility(GlobalValue::HiddenVisibility);
  return Symbol;
}

void shareAcrossObjects(Module &M, GlobalObject &Object) {
  Object.setLinkage(GlobalValue::LinkOnceODRLinkage);
  Object.setVisibility(GlobalValue::HiddenVisibility);
  Object.setComdat(M.getOrInsertComdat(Object.getName()));
}

/// Whether `F` takes a format's arguments, or always ends the program in one place. With several such places
/// it decides on the failure itself.
bool onlyReports(const Function &F) {
  const auto IsReturn = [](const Instruction &I) { return isa<ReturnInst>(I); };
  const auto IsEnd = [](const Instruction &I) {
    const auto *Call = dyn_cast<CallBase>(&I);
    return Call && Call->doesNotReturn() && !Call->getCalledOperand()->getName().contains("san_");
  };
  return F.isVarArg() || (none_of(instructions(F), IsReturn) && count_if(instructions(F), IsEnd) == 1);
}

/// `code_notes.rs` reads it.
constexpr StringLiteral NotesSection = ".kraken_notes";

/// The linker keeps one copy of each string in such a section.
void recordString(Module &M, StringRef Section, const Twine &Text) {
  std::string Bytes;
  for (const unsigned char Byte : Text.str())
    Bytes += std::to_string(Byte) + ",";
  M.appendModuleInlineAsm(
      (".pushsection " + Section + ",\"aMSR\",%progbits,1\n.byte " + Bytes + "0\n.popsection").str());
}

} // namespace

bool isInstrumentation(const Function &F) {
  const StringRef Prefixes[] = {"__asan_",  "__hwasan_",    "__msan_",  "__tsan_",
                                "__ubsan_", "__sanitizer_", "__kraken_"};
  return any_of(Prefixes, [&](StringRef Prefix) { return F.getName().starts_with(Prefix); });
}

bool isInstrumentable(const Function &F) {
  return !F.isDeclaration() && !F.hasAvailableExternallyLinkage() && !F.hasFnAttribute(Attribute::Naked) &&
         !F.hasFnAttribute(Attribute::NoSanitizeCoverage) &&
         !F.hasFnAttribute(Attribute::DisableSanitizerInstrumentation);
}

GlobalVariable *addToSection(Module &M, StringRef Section, Constant *Data, Function *Owner) {
  const bool IsConstant = Section != MarksSection;
  auto *Global =
      new GlobalVariable(M, Data->getType(), IsConstant, GlobalValue::PrivateLinkage, Data, Section);
  Global->setSection(Section);
  Global->setAlignment(Align(1));
  if (Owner)
    Global->setComdat(Owner->getComdat());
  hideFromSanitizers(*Global);
  return Global;
}

GlobalVariable *tracingGate(Module &M) {
  Type *Byte = Type::getInt8Ty(M.getContext());
  auto *Gate = cast<GlobalVariable>(M.getOrInsertGlobal("kraken.tracing", Byte));
  if (Gate->isDeclaration()) {
    Gate->setInitializer(Constant::getNullValue(Byte));
    shareAcrossObjects(M, *Gate);
    hideFromSanitizers(*Gate);
  }
  return Gate;
}

void registerAtLoad(Module &M) {
  const StringRef Name = "kraken.module_ctor";
  if (M.getFunction(Name))
    return;
  const SmallVector<Value *> Arguments = {
      tracingGate(M),
      sectionBound(M, "__start_", MarksSection),
      sectionBound(M, "__stop_", MarksSection),
      sectionBound(M, "__start_", TokensSection),
      sectionBound(M, "__stop_", TokensSection),
  };
  const SmallVector<Type *> Types(Arguments.size(), PointerType::getUnqual(M.getContext()));
  Function *Constructor =
      createSanitizerCtorAndInitFunctions(M, Name, "__kraken_register", Types, Arguments).first;
  Constructor->addFnAttr(Attribute::NoSanitizeCoverage);
  Constructor->addFnAttr(Attribute::DisableSanitizerInstrumentation);
  shareAcrossObjects(M, *Constructor);
  appendToGlobalCtors(M, Constructor, ConstructorPriority, Constructor);
}

void recordBuildWords(Module &M, StringRef Words) {
  SmallVector<StringRef> Each;
  Words.split(Each, ' ', -1, false);
  for (const StringRef Word : Each)
    recordString(M, ".kraken_build", Word);
  recordString(M, NotesSection, "unit/" + sys::path::filename(M.getSourceFileName()) + "/" + Words);
  if (M.debug_compile_units().empty())
    recordString(M, NotesSection, "without-lines/" + sys::path::filename(M.getSourceFileName()));
  const auto Lacks = [&](const Function &F, StringRef Word, Attribute::AttrKind Kind) {
    return is_contained(Each, Word) && !F.hasFnAttribute(Kind);
  };
  for (const Function &F : M) {
    if (!isInstrumentable(F))
      continue;
    if (Lacks(F, "address", Attribute::SanitizeAddress) || Lacks(F, "memory", Attribute::SanitizeMemory) ||
        Lacks(F, "thread", Attribute::SanitizeThread))
      recordString(M, NotesSection, "unchecked/" + F.getName());
    if (onlyReports(F))
      recordString(M, NotesSection, "reporting/" + F.getName());
  }
}

} // namespace kraken
