//! Takes a job through the flow. Each class of its devices has a key, and one real call serves all.

use std::cell::OnceCell;

use jitcache_flow::{Build, Built, Cache, Ticket, process::Lock};
use opencl_sys::*;

use super::{
    answers::Answers,
    devices::{Class, classes},
    driver::{Device, Handle, Owned, cl},
    for_class::ForClass,
    job::Job,
    pocl,
    pocl_lean::Lean,
    program::{ClassResult, Hit, Outcome, StandIn, for_linking},
};

impl Job {
    /// Gets the result from the cache if every class of devices hits, and otherwise runs the call
    /// once, for all of them.
    pub fn serve(self, subject: Option<Handle>) -> (Option<Handle>, cl_int, Option<Outcome>) {
        let classes = classes(&self.devices).unwrap_or_else(|bypass| {
            Cache::global().bypass(self.action.backend(), &bypass);
            Vec::new()
        });
        let (ran, mut results, mut loaded) = (OnceCell::new(), Vec::new(), None);
        let mut builds: Vec<_> =
            classes.iter().map(|it| ForClass::new(&self, it, subject, &ran)).collect();
        let all = get_or_build_all(&classes, &mut builds);
        for ((built, build), class) in all.into_iter().zip(builds).zip(&classes) {
            let Ok(program) = built.result else { break };
            built.receipt.iter().for_each(|it| Cache::global().record(it, || build.recipe()));
            let ForClass { artifact, folder, .. } = build;
            loaded = program.filter(|_| classes.len() == 1);
            let lean = Lean::of(artifact.as_ref(), folder.as_ref());
            let _late_files =
                pocl::LateFiles::new(folder, built.receipt.as_ref(), artifact.as_ref());
            let artifact = artifact.filter(|_| built.hit);
            let answers = artifact.as_ref().map(Answers::of).unwrap_or_default();
            let (class, receipt) = (class.clone(), built.receipt);
            results.push(ClassResult { class, receipt, artifact, answers, lean, _late_files });
        }
        if ran.get().is_none()
            && let Some(loaded) = loaded.or_else(|| self.load_together(&results))
        {
            let (program, stand_in) = match subject {
                Some(it) => (it, Some(StandIn { loaded, _original: Owned::retain(cl(), it) })),
                None => (loaded.into_program(), None),
            };
            let hit = Some(Hit { stand_in, is_built: Lock::new(false) });
            return (Some(program), CL_SUCCESS, Some(Outcome { job: self, results, hit }));
        }
        let (program, status) = *ran.get_or_init(|| self.run(subject, for_linking));
        (
            program,
            status,
            (status == CL_SUCCESS).then_some(Outcome { job: self, results, hit: None }),
        )
    }

    fn load_together(&self, results: &[ClassResult]) -> Option<Owned> {
        let entry = |&device: &Device| {
            let result = results.iter().find(|result| result.class.devices.contains(&device))?;
            Some((device, &*result.class.target, result.artifact.as_ref()?))
        };
        Some(self.load(&self.devices.iter().map(entry).collect::<Option<Vec<_>>>()?)?.0)
    }
}

/// Looks every class up before the real call, so that all that miss can store its result.
fn get_or_build_all(
    classes: &[Class],
    builds: &mut [ForClass<'_>],
) -> Vec<Built<Option<Owned>, ()>> {
    let mut builds: Vec<_> = builds.iter_mut().enumerate().collect();
    // Every process takes its leases in one order, so no two wait for each other.
    if builds.len() > 1 {
        builds.sort_by_cached_key(|(at, _)| classes[*at].rank());
    }
    let (mut done, mut places, mut tickets) = (Vec::new(), Vec::new(), Vec::new());
    for (at, build) in builds {
        match Cache::global().load(build) {
            Ok(built) => done.push((at, built)),
            Err(ticket) => {
                places.push(at);
                tickets.push((ticket, build));
            }
        }
    }
    done.extend(places.into_iter().zip(Ticket::run_together(tickets)));
    done.sort_by_key(|(at, _)| *at);
    done.into_iter().map(|(_, built)| built).collect()
}
