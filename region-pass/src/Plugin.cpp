// Places the passes in clang's pipeline, and names them for `opt -passes=`.
#include "Passes.h"

#include "llvm/Config/llvm-config.h"
#include "llvm/Passes/PassBuilder.h"
#if LLVM_VERSION_MAJOR >= 22
#include "llvm/Plugins/PassPlugin.h"
#else
#include "llvm/Passes/PassPlugin.h"
#endif

#include <cstdlib>

using namespace llvm;

namespace kraken {
namespace {

/// The compiler wrapper has checked the value. A plugin of clang's cannot have options of its own.
void addRegionsByEnvironment(ModulePassManager &Passes) {
  const StringRef Rule = std::getenv("KRAKEN_REGION_RULE");
  if (Rule != "none")
    Passes.addPass(MarkRegionsPass(Rule == "dense" ? RegionRule::Dense : RegionRule::Sese));
}

bool addNamedPass(StringRef Name, ModulePassManager &Passes, ArrayRef<PassBuilder::PipelineElement>) {
  if (Name == "kraken-regions")
    Passes.addPass(MarkRegionsPass(RegionRule::Sese));
  else if (Name == "kraken-regions<dense>")
    Passes.addPass(MarkRegionsPass(RegionRule::Dense));
  else if (Name == "kraken-tokens")
    Passes.addPass(GatherTokensPass());
  else if (Name == "kraken-gate")
    Passes.addPass(GateComparisonsPass());
  else if (Name == "kraken-branches")
    Passes.addPass(TagBranchesPass());
  else if (Name == "kraken-flow")
    Passes.addPass(RecordFlowPass());
  else if (Name == "kraken-saturate")
    Passes.addPass(SaturateCountersPass());
  else
    return false;
  return true;
}

void registerPasses(PassBuilder &Builder) {
  Builder.registerPipelineParsingCallback(addNamedPass);
  // rustc adds its counters after the pipeline, so `kraken cargo` places the passes itself.
  if (std::getenv("KRAKEN_NAMED_PASSES"))
    return;
  // Clang registers plugins before its sanitizers, so these see optimised code that has no counters yet.
  Builder.registerOptimizerLastEPCallback([](ModulePassManager &Passes, auto...) {
    Passes.addPass(GatherTokensPass());
    addRegionsByEnvironment(Passes);
    Passes.addPass(TagBranchesPass());
  });
  // By the time a pipeline starts the sanitizers are registered, so this comes after them: it finds
  // their hooks, and its own branches get no counters.
  Builder.registerPipelineStartEPCallback([&Builder](ModulePassManager &, auto...) {
    Builder.registerOptimizerLastEPCallback([](ModulePassManager &Passes, auto...) {
      Passes.addPass(GateComparisonsPass());
      Passes.addPass(RecordFlowPass());
      Passes.addPass(SaturateCountersPass());
    });
  });
}

} // namespace
} // namespace kraken

extern "C" LLVM_ATTRIBUTE_WEAK PassPluginLibraryInfo llvmGetPassPluginInfo() {
  PassPluginLibraryInfo Info{};
  Info.APIVersion = LLVM_PLUGIN_API_VERSION;
  Info.PluginName = "kraken";
  Info.PluginVersion = LLVM_VERSION_STRING;
  Info.RegisterPassBuilderCallbacks = kraken::registerPasses;
  return Info;
}
