//! A link in steps, for nvJitLink, CUDA's driver and hipRTC.
//!
//! NVIDIA's compile PTX when it is added, and report its errors then. So each such step has a small
//! entry of its own, which says that the inputs up to there were accepted. On a hit the step is put
//! off, and it is never run if the whole link hits too.

use std::ffi::{CStr, CString};

use bytes::Bytes;
use jitcache_drivers::ffi::{SUCCESS, Status, check};
use jitcache_flow::{
    Artifact, Build, Bypass, Cache, Description, Digest, Reason, Verdict,
    recipe::{self, Constant, Recipe, Step},
};
use jitcache_image::fatbin;
use memchr::memmem;

use crate::{
    guard::Outermost,
    kit::{c_strings, read_file},
};

/// What the CUDA runtime puts in front of a fat binary. It holds pointers.
pub const WRAPPER_MAGIC: [u8; 4] = 0x4662_43b1_u32.to_le_bytes();

/// One real linker object.
pub trait Linker {
    /// The backends' names, for adding an input and for the whole link.
    const ADD: &str;
    const LINK: &str;

    /// The key, but for the inputs.
    fn describe(&self) -> Result<Description, Bypass>;
    /// Whether adding this kind of input can start a compiler.
    fn may_compile(kind: u32) -> bool;
    fn add(&mut self, input: &Input) -> Status;
    fn complete(&mut self) -> Status;
    /// The outputs of a finished link.
    fn result(&self) -> Option<Artifact>;
    /// The logs so far, by name.
    fn logs(&self) -> Vec<(&'static str, Vec<u8>)>;
    /// Hands the application the logs of a hit, or with `None` takes them back.
    fn show_logs(&mut self, _: Option<&Artifact>) {}
    /// The recipe, but for the inputs.
    fn recipe(&self) -> Recipe;
}

pub struct Input {
    /// The API's number for the input's type.
    pub kind: u32,
    /// A NUL follows, for a linker that reads PTX up to one.
    terminated: Bytes,
    digest: Digest,
    pub name: Option<CString>,
    /// The driver's JIT options for this input.
    pub options: Vec<(u32, u32)>,
}

impl Input {
    pub fn new(kind: u32, content: &[u8], name: Option<&CStr>) -> Result<Self, Bypass> {
        let claimed = content.first_chunk().and_then(|header| fatbin::size(header).ok());
        if content.is_empty()
            || claimed.is_some_and(|size| size > content.len())
            || content.starts_with(&WRAPPER_MAGIC)
            || content.starts_with(b"!<thin>")
        {
            return Err(Reason::HiddenInput.because("a link input refers to bytes outside itself"));
        }
        Ok(Self {
            kind,
            terminated: [content, b"\0"].concat().into(),
            digest: Digest::of(content),
            name: name.map(Into::into),
            options: Vec::new(),
        })
    }

    /// The linker gets the bytes that were hashed, whatever becomes of the file.
    pub fn from_file(kind: u32, path: Option<&CStr>) -> Result<Self, Bypass> {
        let unreadable = || Reason::FilesUnknown.because(format_args!("link input {path:?}"));
        Self::new(kind, &path.and_then(read_file).ok_or_else(unreadable)?, path)
    }

    pub fn content(&self) -> &[u8] {
        &self.terminated[..self.terminated.len() - 1]
    }

    /// The name's folder, which the key leaves out, and the rest.
    fn split_name(&self) -> (&[u8], &[u8]) {
        let name = self.name.as_deref().unwrap_or_default().to_bytes();
        name.split_at(memchr::memrchr(b'/', name).map_or(0, |at| at + 1))
    }

    pub fn to_step(&self) -> Step {
        let input = recipe::Input {
            name: self.name.as_deref().map_or(&[][..], CStr::to_bytes).into(),
            ..recipe::Input::new(&self.kind.to_string(), self.terminated.slice_ref(self.content()))
        };
        let constants = to_constants(&self.options);
        Step { action: "add".to_owned(), inputs: vec![input], constants, ..Step::default() }
    }

    pub fn from_step(step: &Step) -> Result<Self, String> {
        let input = step.inputs.first().ok_or("the recording lacks an input")?;
        let kind = input.kind.parse().map_err(|_| format!("no input is a {:?}", input.kind))?;
        let name = c_strings([&input.name])?.pop().filter(|name| !name.is_empty());
        let input =
            Self::new(kind, &input.content, name.as_deref()).map_err(|it| it.to_string())?;
        Ok(Self { options: from_constants(&step.constants), ..input })
    }
}

/// The driver's JIT options, as a recipe holds them.
pub fn to_constants(options: &[(u32, u32)]) -> Vec<Constant> {
    options.iter().map(|&(id, value)| Constant { id, value: value.to_le_bytes().into() }).collect()
}

pub fn from_constants(constants: &[Constant]) -> Vec<(u32, u32)> {
    let option = |it: &Constant| Some((it.id, u32::from_le_bytes(*it.value.first_chunk()?)));
    constants.iter().filter_map(option).collect()
}

pub struct Session<L> {
    pub linker: L,
    inputs: Vec<Input>,
    /// How many inputs the real linker has seen.
    added: usize,
    /// Whether the link was a hit, and the real linker has not completed it.
    owes_completion: bool,
    is_cacheable: bool,
    /// The entry of the latest step, while the real linker is behind.
    hit: Option<Artifact>,
}

impl<L: Linker> Session<L> {
    pub fn new(linker: L) -> Self {
        let inputs = Vec::new();
        Self { linker, inputs, added: 0, owes_completion: false, is_cacheable: true, hit: None }
    }

    pub fn hit(&self) -> Option<&Artifact> {
        self.hit.as_ref()
    }

    pub fn is_complete_hit(&self) -> bool {
        self.owes_completion
    }

    /// `real` is the application's own call, for an input that we cannot take.
    pub fn add(
        &mut self,
        input: impl FnOnce() -> Result<Input, Bypass>,
        real: impl FnOnce(&L) -> Status,
    ) -> Status {
        match self.is_cacheable.then(input) {
            Some(Ok(input)) => return self.add_input(input),
            Some(Err(bypass)) => self.give_up(&bypass),
            None => {}
        }
        self.catch_up().err().unwrap_or_else(|| real(&self.linker))
    }

    fn add_input(&mut self, input: Input) -> Status {
        self.inputs.push(input);
        // Once one step can be put off, so must all that follow it.
        let is_quick = !self.inputs.iter().any(|input| L::may_compile(input.kind));
        let status = if is_quick { self.catch_up() } else { self.step(false) };
        if status.is_err() {
            self.give_up(&Reason::UncachedInput.because("the linker refused an input"));
        }
        status.err().unwrap_or(SUCCESS)
    }

    pub fn complete(&mut self) -> Status {
        let status = if self.is_cacheable { self.step(true) } else { self.really_complete() };
        self.is_cacheable = false;
        status.err().unwrap_or(SUCCESS)
    }

    /// Links the inputs of a recipe.
    pub fn replay(&mut self, step: &Step) -> Result<(), String> {
        let failure = |status, linker: &L| {
            let logs: Vec<_> = linker.logs().into_iter().flat_map(|(_, log)| log).collect();
            format!("link error {status}. {}", String::from_utf8_lossy(&logs).replace('\0', " "))
        };
        for input in &step.steps {
            check(self.add_input(Input::from_step(input)?))
                .map_err(|it| failure(it, &self.linker))?;
        }
        check(self.complete()).map_err(|status| failure(status, &self.linker))
    }

    /// Runs every step that was put off.
    pub fn catch_up(&mut self) -> Result<(), Status> {
        if self.hit.take().is_some() {
            self.linker.show_logs(None);
        }
        while let Some(input) = self.inputs.get(self.added) {
            self.added += 1;
            check(self.linker.add(input))?;
        }
        if std::mem::take(&mut self.owes_completion) {
            check(self.linker.complete())
        } else {
            Ok(())
        }
    }

    fn really_complete(&mut self) -> Result<(), Status> {
        self.catch_up().and_then(|()| check(self.linker.complete()))
    }

    fn give_up(&mut self, bypass: &Bypass) {
        if std::mem::take(&mut self.is_cacheable) {
            Cache::global().bypass(L::LINK, bypass);
        }
    }

    fn step(&mut self, is_last: bool) -> Result<(), Status> {
        let mut step = Progress { session: self, is_last };
        let Some(_outermost) = Outermost::enter() else { return step.build() };
        let built = Cache::global().get_or_build(&mut step);
        // A bypass has been reported, and would be the same for each later step.
        self.is_cacheable &= built.receipt.is_some();
        built.result
    }
}

/// A session's inputs so far, as the flow sees them.
struct Progress<'a, L> {
    session: &'a mut Session<L>,
    is_last: bool,
}

impl<L: Linker> Build for Progress<'_, L> {
    type Output = ();
    type Error = Status;

    fn backend(&self) -> &str {
        if self.is_last { L::LINK } else { L::ADD }
    }

    fn describe(&self) -> Result<Description, Bypass> {
        let mut key = self.session.linker.describe()?;
        for input in &self.session.inputs {
            key.inputs.digest(&format!("type {}", input.kind), input.digest);
            key.inputs.text("named", input.split_name().1);
            if !input.options.is_empty() {
                key.inputs.text("with options", format!("{:?}", input.options));
            }
        }
        Ok(key)
    }

    fn build(&mut self) -> Result<(), Status> {
        if self.is_last { self.session.really_complete() } else { self.session.catch_up() }
    }

    fn capture(&mut self, (): &()) -> Result<Artifact, Bypass> {
        let Session { linker, inputs, .. } = &*self.session;
        let artifact = if self.is_last { linker.result() } else { Some(Artifact::new("accepted")) };
        let artifact = artifact.ok_or(Reason::NoBinary.because("the linker gave no output"))?;
        let logs = linker.logs();
        let outputs = || logs.iter().map(|(_, log)| &log[..]).chain([&artifact.binary()[..]]);
        // A path that came in with an input's content is in the key already.
        let has_leaked = |name: &&[u8]| {
            let is_in = |bytes| memmem::find(bytes, name).is_some();
            outputs().any(is_in) && !inputs.iter().map(Input::content).any(is_in)
        };
        let paths = inputs.iter().filter(|input| !input.split_name().0.is_empty());
        let mut paths = paths.filter_map(|input| Some(input.name.as_deref()?.to_bytes()));
        if let Some(path) = paths.find(has_leaked) {
            return Err(Reason::PathInOutput.because(String::from_utf8_lossy(path)));
        }
        Ok(logs.into_iter().fold(artifact, |artifact, (name, log)| artifact.with(name, log)))
    }

    fn load(&mut self, artifact: &Artifact) -> Option<()> {
        self.session.linker.show_logs(Some(artifact));
        self.session.hit = Some(artifact.clone());
        self.session.owes_completion = self.is_last;
        Some(())
    }

    fn judge(&mut self, cached: &Artifact, fresh: &Artifact) -> Verdict {
        Verdict::of_code([[&cached.binary()[..], fresh.binary()]])
    }

    fn recipe(&self) -> Option<Recipe> {
        let mut recipe = self.is_last.then(|| self.session.linker.recipe())?;
        recipe.step.steps = self.session.inputs.iter().map(Input::to_step).collect();
        Some(recipe)
    }
}
