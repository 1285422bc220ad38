//! An NVRTC that is linked into another library, as Warp's is. The Python hooks call this around
//! that library's compile.

use std::{
    ffi::{CStr, c_char, c_int},
    path::Path,
};

use jitcache_drivers::compilers::NVRTC;
use jitcache_flow::{
    Artifact, Build, Bypass, Cache, Compiler, Description, Reason, Verdict,
    dependencies::{MayBeIn, Root, Sources, without_base},
    identity::add_libraries,
    observe::is_observed,
};

use super::request::Question;
use crate::{
    cuda::settings::starting,
    guard::protect,
    kit::{PerLibrary, path_of},
    preload::Library,
    rtc::folders::is_in_code,
};

/// Compiles into the output's file, and returns 0. The argument says whether that is observed.
pub type Compile = unsafe extern "C" fn(bool) -> c_int;

struct Enclosed<'a> {
    question: Question,
    compiler: &'static Compiler,
    home: &'a Path,
    in_code: MayBeIn<'a>,
    output: &'a Path,
    compile: Compile,
}

/// Leaves the code at `output`, from the cache or by `compile`. Returns 0, what `compile` returned,
/// or -1 if nothing was done.
///
/// The question's inputs are the source, its name, and an `-I` for each further folder. `paths` is
/// JSON, and names the library, the folder of its own headers, which may lie elsewhere for another
/// reader, and the output, in whose folder no input is.
///
/// # Safety
/// `question` and `paths` are C strings.
pub unsafe extern "C" fn compile(
    question: *const c_char,
    paths: *const c_char,
    compile: Compile,
) -> c_int {
    static COMPILERS: PerLibrary<Compiler> = PerLibrary::new();
    let serve = || {
        // SAFETY: the caller's promise.
        let (question, paths) = unsafe { (Question::read(question)?, CStr::from_ptr(paths)) };
        let [library, home, output]: [Vec<u8>; 3] =
            serde_json::from_slice(paths.to_bytes()).ok()?;
        let (home, output) = (&home[..], &output[..]);
        let library = Library::load([path_of(&library)])?;
        let compiler = COMPILERS.get(library, |it| Some(starting(&NVRTC, it.path())))?;
        let in_code = &|artifact: &Artifact, _| is_in_code(home, artifact.binary());
        let (home, output) = (path_of(home), path_of(output));
        let mut build = Enclosed { question, compiler, home, in_code, output, compile };
        Some(Cache::global().get_or_build(&mut build).result.err().unwrap_or(0))
    };
    protect(serve, || None).unwrap_or(-1)
}

impl Build for Enclosed<'_> {
    type Output = ();
    type Error = c_int;

    fn backend(&self) -> &str {
        &self.question.backend
    }

    fn describe(&self) -> Result<Description, Bypass> {
        let mut key = self.question.describe();
        add_libraries(&mut key.compiler, "libraries", [self.compiler.library().to_owned()])?;
        key.watch(self.compiler)?;
        Ok(key)
    }

    fn sources(&self) -> Option<Sources<'_>> {
        let own = [b"-I", self.home.as_os_str().as_encoded_bytes()].concat();
        let own = without_base(&own, Some(self.home)).into_owned().into();
        let searched = self.question.inputs.iter().skip(2).map(|it| it.as_bytes().into());
        Some(Sources {
            texts: self.question.inputs.iter().take(1).map(|it| it.as_bytes()).collect(),
            options: searched.chain([own]).collect(),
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
