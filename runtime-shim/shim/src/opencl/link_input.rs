//! The programs that a link takes.

use jitcache_flow::{Digest, Receipt, recipe::Step};

use super::{
    driver::{Context, Device, Handle},
    program::{Program, code_of},
};

/// What a link needs to know of an input. It holds no reference, which the application could count.
pub struct LinkInput {
    pub handle: Handle,
    origin: Origin,
}

enum Origin {
    /// A step that went through the cache, and its receipts for each device.
    Cached(Option<Step>, Vec<(Device, Receipt)>),
    /// A program that the application made from a binary.
    Binary,
    Uncached,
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

    /// The calls that made this input, if they are known.
    pub fn step(&self) -> Option<Step> {
        if let Origin::Cached(step, _) = &self.origin { step.clone() } else { None }
    }

    /// What stands for this input on `device`.
    pub fn digest(&self, device: Device) -> Option<Digest> {
        match &self.origin {
            Origin::Cached(_, receipts) => {
                Some(receipts.iter().find(|it| it.0 == device)?.1.digest())
            }
            Origin::Binary => {
                let binary = self.handle.binary(device).ok().filter(|binary| !binary.is_empty())?;
                Some(Digest::of(&binary))
            }
            Origin::Uncached => None,
        }
    }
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
