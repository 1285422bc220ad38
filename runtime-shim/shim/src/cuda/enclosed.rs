//! An NVRTC that is linked into another library, as Warp's is. The Python hooks call this around
//! that library's compile.

use std::{
    ffi::{CStr, c_char, c_int},
    path::Path,
};

use jitcache_drivers::compilers::NVRTC;
use jitcache_flow::{
    Artifact, Build, Bypass, Cache, Compiler, Description, Reason, Verdict,
    files::{MayBeIn, Root, Sources, is_observed, without_base},
};

use super::settings::starting;
use crate::{
    embedding::{Given, jitcache_description},
    guard::protect,
    kit::{PerLibrary, path_of},
    preload::Library,
    rtc::folders::is_in_code,
};

/// Compiles into the output's file, and returns 0. The argument says whether that is observed.
type Compile = unsafe extern "C" fn(bool) -> c_int;

struct Enclosed<'a> {
    given: Given<'a>,
    compiler: &'static Compiler,
    home: &'a Path,
    in_code: MayBeIn<'a>,
    output: &'a Path,
    compile: Compile,
}

/// Leaves the code at `output`, from the cache or by `compile`. Returns 0, what `compile` returned,
/// or -1 if nothing was done.
///
/// The description's first file is the library, and its inputs are the source, its name, and an `-I`
/// for each further folder. The library's own headers are under `home`, which may lie elsewhere for
/// another reader. No input is in the folder of `output`.
///
/// # Safety
/// The description is as `jitcache.h` has it, and the paths are C strings.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn jitcache_private_enclosed_nvrtc(
    description: *const jitcache_description,
    home: *const c_char,
    output: *const c_char,
    compile: Compile,
) -> c_int {
    static COMPILERS: PerLibrary<Compiler> = PerLibrary::new();
    let serve = || {
        // SAFETY: the caller's promise.
        let (given, [home, output]) = unsafe {
            (Given::read(description).ok()?, [home, output].map(|it| CStr::from_ptr(it).to_bytes()))
        };
        let library = Library::load([given.compiler_files.first()?.as_path()])?;
        let compiler = COMPILERS.get(library, |it| Some(starting(&NVRTC, it.path())))?;
        let in_code = &|artifact: &Artifact, _| is_in_code(home, artifact.binary());
        let (home, output) = (path_of(home), path_of(output));
        let mut build = Enclosed { given, compiler, home, in_code, output, compile };
        Some(Cache::global().get_or_build(&mut build).result.err().unwrap_or(0))
    };
    protect(serve, || None).unwrap_or(-1)
}

impl Build for Enclosed<'_> {
    type Output = ();
    type Error = c_int;

    fn backend(&self) -> &str {
        self.given.backend
    }

    fn describe(&self) -> Result<Description, Bypass> {
        let mut key = self.given.describe()?;
        key.watch(self.compiler)?;
        Ok(key)
    }

    fn sources(&self) -> Option<Sources<'_>> {
        let own = [b"-I", self.home.as_os_str().as_encoded_bytes()].concat();
        let own = without_base(&own, Some(self.home)).into_owned().into();
        Some(Sources {
            texts: self.given.inputs.iter().take(1).copied().collect(),
            options: self.given.inputs.iter().skip(2).map(|&it| it.into()).chain([own]).collect(),
            ignored: self.output.parent().into_iter().map(Into::into).collect(),
            roots: vec![Root::base(self.home, self.in_code)],
            ..Sources::default()
        })
    }

    fn build(&mut self) -> Result<(), c_int> {
        // SAFETY: the caller's function.
        jitcache_drivers::ffi::check(unsafe { (self.compile)(is_observed()) })
    }

    fn capture(&mut self, (): &()) -> Result<Artifact, Bypass> {
        std::fs::read(self.output).map(Artifact::new).map_err(|it| Reason::NoBinary.because(it))
    }

    fn load(&mut self, artifact: &Artifact) -> Option<()> {
        std::fs::write(self.output, artifact.binary()).ok()
    }

    fn judge(&mut self, cached: &Artifact, fresh: &Artifact) -> Verdict {
        Verdict::of_code([[&cached.binary()[..], fresh.binary()]])
    }
}
