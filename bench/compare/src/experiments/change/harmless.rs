//! Each bug that `regressions` has found is the old one, and a harmless line is added just above it.

use anyhow::{Result, ensure};

use super::planted::Regression;
use crate::experiments::lab::Lab;
use crate::experiments::run::Plan;
use crate::insertion::Insertion;
use crate::library::Library;
use crate::report::table;

const HARMLESS: &str = "{ static volatile int calls; calls++; }";

pub fn measure(lab: &Lab) -> Result<String> {
    let mut rows = Vec::new();
    for regression in Regression::chosen(lab)?.iter().filter(|one| one.failing_input(lab).exists()) {
        let bug = &regression.insertion;
        let name = format!("{}-harmless", bug.name);
        let insertion = Insertion { name: name.clone(), code: format!("{HARMLESS}\n{}", bug.code), ..*bug };
        let program = lab.build(&Library { insertion: Some(insertion), ..regression.base()? })?;
        let plan = Plan::new(lab, &name, &program, 1).option("-i", regression.failing_input(lab));
        let mut run = plan.option("--base", lab.build(&regression.changed()?)?).time(lab.time(5)).start()?;
        let verdict = if run.finish()?.success() { "passed" } else { "failed" };
        let old = run.findings()?.iter().filter(|finding| finding.old == Some(true)).count();
        rows.push(vec![bug.name.clone(), verdict.into(), old.to_string()]);
    }
    ensure!(!rows.is_empty(), "no regression has been found yet: run the part `regressions` first");
    Ok(table(&["old bug", "the run", "old findings"], rows))
}
