//! Lists the findings in old releases, of the ASan build alone and of a plain build that has it as `--also`.

use std::path::Path;

use anyhow::Result;

use crate::experiments::lab::Lab;
use crate::experiments::run::Plan;
use crate::library::Library;
use crate::schedule::both;
use crate::suite::Build;

pub fn measure(lab: &Lab) -> Result<String> {
    let mut report = String::new();
    for name in lab.libraries("freetype expat lua sqlite") {
        let library = Library::bundled(name, Build::Old)?.with_samples(&lab.folder)?;
        let sanitized = lab.build(&library)?;
        let plain = lab.build(&library.built_as(Build::OldPlain))?;
        let findings = |arm: &str, target: &Path, also: Option<&Path>| {
            let plan = Plan::new(lab, &format!("{name}-{arm}"), target, 1).options("--also", also);
            let plan = plan.option("-i", &library.seeds).options("--dict", &library.dictionary);
            let findings = plan.time(lab.time(120)).ignoring_leaks().run()?.findings()?;
            let ids: Vec<_> = findings.into_iter().map(|finding| finding.id).collect();
            Ok(format!("{name} {arm}: {}\n", ids.join(" ")))
        };
        let (alone, also) =
            both(|| findings("alone", &sanitized, None), || findings("also", &plain, Some(&sanitized)))?;
        report.extend([alone, also]);
    }
    Ok(report)
}
