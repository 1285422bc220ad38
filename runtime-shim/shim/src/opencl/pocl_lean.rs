//! PoCL's binary without the general form of each kernel.
//!
//! Asked for a binary, PoCL first compiles every kernel for any size of work-group. No launch uses
//! that while the binary has the program's bitcode, so we take the binary without. An application
//! that asks for it gets it whole.

use std::{
    cell::Cell,
    ffi::{c_int, c_uint},
    fs,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
};

use bytes::Bytes;
use jitcache_drivers::{compilers::POCL, ffi::function};
use jitcache_flow::{
    Artifact,
    identity::loaded,
    identity::{is_named, loaded_libraries},
    process::OnceBox,
};
use memchr::memmem;
use opencl_sys::{CL_PROGRAM_BINARY_SIZES, cl_program};

use super::{
    driver::{Handle, cl},
    pocl::Folder,
};
use crate::preload::Library;

/// The part that marks such an entry.
const MARK: &str = "pocl lean";

type CompileAll = unsafe extern "C" fn(cl_program, c_uint) -> c_int;

/// PoCL's own function, which its devices' tables led to.
static REAL: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    /// Set while we take a binary, to whether the compile was left out.
    static SKIPPED: Cell<Option<bool>> = const { Cell::new(None) };
}

unsafe extern "C" fn compile_all(program: cl_program, device: c_uint) -> c_int {
    if SKIPPED.get().is_some() {
        SKIPPED.set(Some(true));
        return 0;
    }
    // SAFETY: PoCL's arguments, for its function.
    unsafe { function::<CompileAll>(REAL.load(Relaxed) as _)(program, device) }
}

/// Puts [`compile_all`] into the tables of the first PoCL in the process.
fn intercept() -> Option<()> {
    let path = loaded_libraries().into_iter().find(|it| is_named(it, POCL.libraries))?;
    let real = Library::load([&*path])?.export(c"pocl_driver_build_poclbinary")? as usize;
    REAL.store(real, Relaxed);
    loaded::each(|object| {
        for word in object.variables().filter(|_| object.path() == path).step_by(size_of::<usize>())
        {
            // SAFETY: an aligned word that can be written. One with this value leads to that function.
            let word = unsafe { AtomicUsize::from_ptr(word as *mut usize) };
            if word.load(Relaxed) == real {
                word.store(compile_all as CompileAll as usize, Relaxed);
            }
        }
    });
    Some(())
}

/// `take` asks a CPU device for its binary.
pub fn capture<E>(take: impl FnOnce() -> Result<Vec<u8>, E>) -> Result<Artifact, E> {
    static INTERCEPTED: OnceBox<Option<()>> = OnceBox::new();
    INTERCEPTED.get_or_init(|| Box::new(intercept()));
    SKIPPED.set(Some(false));
    let (artifact, skipped) = (take().map(Artifact::new), SKIPPED.take());
    artifact.map(|it| if skipped == Some(true) { it.with(MARK, "") } else { it })
}

/// Such a binary, of a program that is alive.
pub struct Lean {
    binary: Bytes,
    folder: Folder,
    whole: OnceBox<Bytes>,
}

impl Lean {
    pub fn of(artifact: Option<&Artifact>, folder: Option<&Folder>) -> Option<Self> {
        let binary = artifact.filter(|it| it.part(MARK).is_some())?.binary().clone();
        Some(Self { binary, folder: folder?.clone(), whole: OnceBox::new() })
    }

    /// The binary as `program` would have given it. Its own is fixed since it was first asked for.
    pub fn whole(&self, program: Handle) -> &Bytes {
        let make = || {
            // This compiles the kernels whose general form is not in the folder yet.
            _ = program.info(cl(), CL_PROGRAM_BINARY_SIZES);
            let mut names = self.folder.libraries();
            names.retain(|name| memmem::find(&self.binary, name.as_bytes()).is_none());
            let read = |name: String| Some((fs::read(self.folder.path().join(&name)).ok()?, name));
            let files = names.into_iter().filter_map(read);
            let pieces =
                files.flat_map(|(content, name)| [format!("/{name}").into_bytes(), content]);
            let added = pieces.flat_map(|it| [(it.len() as u32).to_le_bytes().into(), it]);
            extended(&self.binary, &Vec::from_iter(added).concat())
                .map_or_else(|| self.binary.clone(), Bytes::from)
        };
        self.whole.get_or_init(|| Box::new(make()))
    }
}

/// Adds files to the last kernel's record, which ends the binary. A record starts with its size, the
/// size of the files at its end, four more bytes, and the kernel's name after its length.
fn extended(binary: &[u8], files: &[u8]) -> Option<Vec<u8>> {
    let number = |at: usize| Some(u64::from_le_bytes(*binary.get(at..)?.first_chunk()?));
    let start = (0..binary.len()).find(|&at| {
        let name = || binary.get(at + 24..)?.get(..number(at + 20)? as u32 as usize);
        number(at) == Some((binary.len() - at) as u64)
            && name().is_some_and(|name| !name.is_empty() && !name.contains(&0))
    })?;
    let mut whole = [binary, files].concat();
    for at in [start, start + 8] {
        whole[at..at + 8].copy_from_slice(&(number(at)? + files.len() as u64).to_le_bytes());
    }
    Some(whole)
}
