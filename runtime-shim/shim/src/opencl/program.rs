//! What we know about the application's programs.

use std::{collections::BTreeMap, sync::Arc};

use jitcache_flow::{Artifact, Receipt, process::Lock, recipe::Input};

use super::{
    answers::Answers,
    devices::Class,
    driver::{Context, Device, Handle, Owned},
    job::{Job, LinkInput, Origin},
    pocl,
    pocl_lean::Lean,
};

pub struct Program {
    pub handle: Handle,
    pub context: Context,
    /// `None` for the result of a link.
    pub code: Option<Input>,
    pub state: Lock<State>,
}

#[derive(Default)]
pub struct State {
    /// The application's references and kernels. Intel's reference count leaves kernels out.
    pub references: usize,
    pub kernels: usize,
    pub constants: BTreeMap<u32, Vec<u8>>,
    /// Whether a build was ever asked for, and whether one is under way.
    pub was_built: bool,
    pub is_building: bool,
    /// The last build, if it succeeded and could be cached.
    pub outcome: Option<Arc<Outcome>>,
}

/// A build that went through the cache.
pub struct Outcome {
    pub job: Job,
    pub results: Vec<ClassResult>,
    /// What is known of a hit. `None` after a real build.
    pub hit: Option<Hit>,
}

pub struct ClassResult {
    pub class: Class,
    pub receipt: Option<Receipt>,
    /// The entry, after a hit.
    pub artifact: Option<Artifact>,
    pub answers: Answers,
    pub lean: Option<Lean>,
    /// Kept for its `drop`, which must come before the program is released.
    pub _late_files: Option<pocl::LateFiles>,
}

pub struct Hit {
    /// `None` for a link, where the application gets the loaded program itself.
    pub stand_in: Option<StandIn>,
    /// Whether the application's program has been built after all.
    pub is_built: Lock<bool>,
}

pub struct StandIn {
    pub loaded: Owned,
    /// The stand-in's kernels do not keep the application's program alive, so this does.
    pub _original: Owned,
}

static PROGRAMS: Lock<BTreeMap<Handle, Arc<Program>>> = Lock::new(BTreeMap::new());

impl Program {
    /// Starts to track a program that the driver has just made.
    pub fn track(handle: Handle, context: Context, code: Option<Input>) -> Arc<Self> {
        crate::exit::disconnect_before_the_driver();
        let state = Lock::new(State { references: 1, ..State::default() });
        let program = Arc::new(Self { handle, context, code, state });
        let _replaced = PROGRAMS.lock().insert(handle, Arc::clone(&program));
        program
    }

    pub fn find(handle: Handle) -> Option<Arc<Self>> {
        PROGRAMS.lock().get(&handle).cloned()
    }

    /// Gives up a reference or a kernel, and forgets the program if that was the last. Call it
    /// before the driver's release, after which the handle may name another program.
    pub fn let_go(&self, which: impl FnOnce(&mut State) -> &mut usize) {
        let mut state = self.state.lock();
        let count = which(&mut state);
        *count = count.saturating_sub(1);
        if state.references == 0 && state.kernels == 0 {
            // Releasing runs the application's callbacks, so no lock may be held.
            let _outcome = state.outcome.take();
            drop(state);
            let _removed = PROGRAMS.lock().remove(&self.handle);
        }
    }

    pub fn outcome(&self) -> Option<Arc<Outcome>> {
        self.state.lock().outcome.clone()
    }

    /// The specialization constants that are set now, by id.
    pub fn constants(&self) -> Vec<(u32, Vec<u8>)> {
        self.state.lock().constants.clone().into_iter().collect()
    }

    /// Really makes the build that a hit stood in for, where the driver needs its traces.
    pub fn build_after_all(&self) {
        if let Some(outcome) = self.outcome()
            && let Some(Hit { stand_in: Some(_), is_built }) = &outcome.hit
            && !std::mem::replace(&mut *is_built.lock(), true)
        {
            _ = outcome.job.run(Some(self.handle), for_linking);
        }
    }
}

/// The program that holds `handle`'s code: its stand-in, or else itself.
pub fn code_of(handle: Handle) -> Handle {
    let outcome = Program::find(handle).and_then(|program| program.outcome());
    outcome.and_then(|outcome| outcome.stand_in()).unwrap_or(handle)
}

/// What a real link takes for the application's `input`.
///
/// Intel's GPU driver applies constants only when it links, and a stored object has lost them. Such
/// an input is IL, which is known to compile and reads no files, so it is compiled now.
pub fn for_linking(input: Handle) -> Handle {
    match Program::find(input).filter(|program| !program.constants().is_empty()) {
        Some(program) => {
            program.build_after_all();
            input
        }
        None => code_of(input),
    }
}

impl LinkInput {
    pub fn of(handle: Handle, context: Context) -> Self {
        let origin = match Program::find(handle) {
            None => Origin::Binary,
            Some(program) if program.context != context => Origin::Uncached,
            Some(program) => {
                match program.outcome().filter(|it| it.job.constants == program.constants()) {
                    None => Origin::Uncached,
                    Some(outcome) => {
                        let receipt =
                            |&it: &Device| Some((it, outcome.result_for(it)?.receipt.clone()?));
                        let receipts = outcome.job.devices.iter().filter_map(receipt).collect();
                        Origin::Cached(outcome.job.step(), receipts)
                    }
                }
            }
        };
        Self { handle, origin }
    }
}

impl Outcome {
    pub fn stand_in(&self) -> Option<Handle> {
        Some(self.hit.as_ref()?.stand_in.as_ref()?.loaded.program())
    }

    pub fn result_for(&self, device: Device) -> Option<&ClassResult> {
        self.results.iter().find(|result| result.class.devices.contains(&device))
    }
}
