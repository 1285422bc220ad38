//! Takes a job through the flow, once for each class of its devices.

use std::cell::OnceCell;

use jitcache_flow::{Cache, process::Lock};
use opencl_sys::*;

use super::{
    answers::Answers,
    devices::classes,
    driver::{Device, Handle, Owned, cl},
    for_class::ForClass,
    job::Job,
    pocl,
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
        let is_single = classes.len() == 1;
        for class in classes {
            let mut build = ForClass::new(&self, &class, subject, &ran);
            let built = Cache::global().get_or_build(&mut build);
            let Ok(program) = built.result else { break };
            let ForClass { artifact, folder, .. } = build;
            loaded = program.filter(|_| is_single);
            results.push(ClassResult {
                _harvest: pocl::Harvest::new(folder, built.receipt.as_ref(), artifact.as_ref()),
                answers: artifact
                    .as_ref()
                    .filter(|_| built.hit)
                    .map(Answers::of)
                    .unwrap_or_default(),
                artifact: artifact.filter(|_| built.hit),
                receipt: built.receipt,
                class,
            });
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
