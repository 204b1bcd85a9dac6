//! The largest functions that a harness cannot call, which are candidates for a new one.

use kraken_workdir::Frame;
use kraken_workdir::source_paths::is_toolchain_file;
use serde::Serialize;

use crate::Coverage;
use crate::calls::Calls;

/// A function that no harness can call.
#[derive(Debug, Clone, Serialize)]
pub struct UncalledFunction {
    /// Its name, and where it begins.
    #[serde(flatten)]
    pub frame: Frame,
    /// Its blocks, and those of the other such functions that it leads to.
    pub blocks: usize,
}

/// Whether the compiler has made the function called `name`, or calls it by itself.
fn is_compilers(name: &str) -> bool {
    let starts = [
        "__clang_",
        "__cxx_",
        "__tls_",
        "__omp",
        "_GLOBAL__",
        "TLS ",
        "thread-local ",
        "asan.",
        "msan.",
        "tsan.",
        "sancov.",
    ];
    let parts = [
        "thunk to ",
        "::~",
        ".omp_outlined",
        "drop_in_place",
        "{{closure}}",
        "{closure#",
        " as core::",
        "<impl core::",
    ];
    starts.iter().any(|start| name.starts_with(start)) || parts.iter().any(|part| name.contains(part))
}

impl Coverage {
    /// The functions that this target cannot call and that nothing else in it calls, and then those that it can call.
    pub(super) fn uncalled_and_callable(&self) -> (Vec<UncalledFunction>, Vec<Frame>) {
        let flow = &self.flow;
        let calls = Calls::of(flow);
        let reachable = calls.reachable(|block| self.inputs[block] > 0);
        let callees = |function: usize| {
            let entries =
                flow.functions[function].blocks.clone().flat_map(|block| calls.likely_callees(block));
            entries
                .map(|entry| flow.blocks[entry].function)
                .filter(|&callee| callee != function && !reachable[callee])
                .collect()
        };
        let callees: Vec<Vec<usize>> = (0..flow.functions.len())
            .map(|function| if reachable[function] { Vec::new() } else { callees(function) })
            .collect();
        let mut is_called = reachable.clone();
        callees.iter().flatten().for_each(|&callee| is_called[callee] = true);
        let frame_of = |scope: usize| flow.scopes[scope].clone();
        let mut visits = vec![usize::MAX; flow.functions.len()];
        let uncalled = |root: usize| {
            let mut left = vec![root];
            let mut blocks = 0;
            while let Some(function) = left.pop() {
                if std::mem::replace(&mut visits[function], root) != root {
                    blocks += flow.functions[function].blocks.len();
                    left.extend(&callees[function]);
                }
            }
            UncalledFunction { frame: frame_of(flow.blocks[flow.functions[root].blocks.start].scope), blocks }
        };
        let roots = (0..flow.functions.len()).filter(|&function| !is_called[function]);
        let uncalled = roots
            .map(uncalled)
            .filter(|function| {
                !is_toolchain_file(&function.frame.file) && !is_compilers(&function.frame.function)
            })
            .collect();
        // A function that is inlined into the harness has an unused copy of its own too.
        let mut is_callable = vec![false; flow.scopes.len()];
        for block in flow.blocks.iter().filter(|block| reachable[block.function]) {
            is_callable[block.scope] = true;
            block.lines.iter().for_each(|line| is_callable[line.scope] = true);
        }
        (uncalled, (0..flow.scopes.len()).filter(|&scope| is_callable[scope]).map(frame_of).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_harness_is_suggested_for_the_compilers_own_functions() {
        let names = [
            "__clang_call_terminate",
            "A::~A()",
            "non-virtual thunk to A::f()",
            "<a::B as core::fmt::Debug>::fmt",
            "A::parse(char)",
            "__my_parse",
        ];
        assert_eq!(names.map(is_compilers), [true, true, true, true, false, false]);
    }
}
