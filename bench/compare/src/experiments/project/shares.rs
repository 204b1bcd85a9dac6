//! Compares one project with separate campaigns that have equal shares of its time. The first half of the libraries
//! starts from saturated corpora, and the rest from samples.

use std::fs;
use std::os::unix::fs::symlink;

use anyhow::{Context, Result};

use crate::experiments::lab::{CORES, Lab};
use crate::experiments::run::{Plan, Target};
use crate::library::Library;
use crate::report::table;
use crate::results::empty_folder;
use crate::samples;
use crate::schedule::side_by_side;
use crate::suite::Build;

pub fn measure(lab: &Lab) -> Result<String> {
    let time = lab.time(240);
    let names = lab.libraries("libpng expat lua freetype");
    let targets = lab.folder.join("shares/targets");
    let seeds = lab.folder.join("shares/seeds");
    empty_folder(&targets)?;
    empty_folder(&seeds)?;
    for (nth, &name) in names.iter().enumerate() {
        let mut library = Library::bundled(name, Build::Sanitized)?.with_samples(&lab.folder)?;
        if nth < names.len() / 2 {
            library.seeds = samples::existing_saturated(lab.options, name)?;
        }
        fs::copy(lab.build(&library)?, targets.join(name))?;
        symlink(&library.seeds, seeds.join(name))?;
        if let Some(dictionary) = &library.dictionary {
            fs::copy(dictionary, targets.join(format!("{name}.dict")))?;
        }
    }

    let fuzz = |plan: Plan| -> Result<_> { Ok(plan.ignoring_leaks().run()?.status()?.targets) };
    let project = fuzz(Plan::new(lab, "shares", &targets, CORES).option("-i", &seeds).time(time))?;
    let share = time.mul_f64(CORES as f64 / names.len() as f64);
    let separate = side_by_side(&[(); CORES], names, |name, ()| {
        let plan = Plan::new(lab, &format!("share-{name}"), &targets.join(name), 1);
        fuzz(plan.option("-i", seeds.join(name)).time(share))
    })?;
    let separate: Vec<_> = separate.into_iter().flatten().collect();

    let cell = |target: &Target| format!("{} in {:.0} s", target.added_edges(), target.worker_seconds);
    let mut rows = Vec::new();
    for alone in &separate {
        let member =
            project.iter().find(|member| member.name == alone.name).context("the project lacks a target")?;
        rows.push(vec![alone.name.clone(), cell(member), cell(alone)]);
    }
    let [together, apart] = [project, separate].map(|all| all.iter().map(Target::added_edges).sum::<u64>());
    let table = table(&["new edges", "as a project", "with equal shares"], rows);
    Ok(format!("{table}\n{together} against {apart}: {:.2}\n", together as f64 / apart as f64))
}
