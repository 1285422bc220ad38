//! What the get-or-build flow needs of a job: its key, its sources, and its binary.

use std::{borrow::Cow, cell::OnceCell, os::unix::ffi::OsStrExt};

use jitcache_drivers::opencl::words;
use jitcache_flow::{
    Artifact, Build, Bypass, Cache, Description, Reason, Verdict,
    dependencies::{Root, Sources, without_base},
    identity::opencl::{Family, refuse_side_effects},
    recipe::Recipe,
};
use memchr::memmem;
use opencl_sys::*;

use super::{
    answers,
    devices::Class,
    driver::{Handle, Owned, below, cl},
    job::{Action, Job, Ran, SOURCE},
    pocl,
    pocl_lean::{self, Lean},
    program::for_linking,
};

/// A job as the flow sees it, for one class of devices.
pub struct ForClass<'a> {
    job: &'a Job,
    class: &'a Class,
    subject: Option<Handle>,
    ran: &'a OnceCell<Ran>,
    /// The options as the key holds them.
    options: Cow<'a, [u8]>,
    /// What was loaded or captured.
    pub artifact: Option<Artifact>,
    pub folder: Option<pocl::Folder>,
}

impl<'a> ForClass<'a> {
    pub fn new(
        job: &'a Job,
        class: &'a Class,
        subject: Option<Handle>,
        ran: &'a OnceCell<Ran>,
    ) -> Self {
        let options = without_base(job.options().to_bytes(), Cache::global().base_directory());
        Self { job, class, subject, ran, options, artifact: None, folder: None }
    }

    fn has_debug_information(&self) -> bool {
        let asks =
            |options: &[u8]| options.split(u8::is_ascii_whitespace).any(|it| it.starts_with(b"-g"));
        asks(&self.options) || self.further_options().any(|options| asks(&options))
    }

    /// Compares the machine code that PoCL makes of two binaries that hold none.
    fn judge_whole(&self, cached: &Artifact, fresh: &Artifact) -> Option<Verdict> {
        let (ours, real) = (Lean::of(Some(fresh), self.folder.as_ref())?, self.ran.get()?.0?);
        let (loaded, folder) = self.load_for_class(cached)?;
        // In one folder, one program would be given the other's code.
        let folder =
            folder.filter(|it| Some(it.path()) != self.folder.as_ref().map(|it| it.path()))?;
        let theirs = Lean::of(Some(cached), Some(&folder));
        let theirs = theirs.as_ref().map_or(cached.binary(), |it| it.whole(loaded.program()));
        Some(Verdict::of_code([[&theirs[..], ours.whole(real)]]))
    }

    fn load_for_class(&self, artifact: &Artifact) -> Option<(Owned, Option<pocl::Folder>)> {
        let entry = |&device| (device, &*self.class.target, artifact);
        self.job.load(&self.class.devices.iter().map(entry).collect::<Vec<_>>())
    }

    /// Options that the driver takes from the environment.
    fn further_options(&self) -> impl Iterator<Item = Vec<u8>> {
        let variables = self.class.target.environment.for_recipe().into_iter();
        let is_options = |name: &str| name.contains("_OPTIONS") || name.ends_with("_FLAGS");
        variables.filter(move |it| is_options(&it.name)).map(|it| it.value)
    }
}

impl Build for ForClass<'_> {
    /// The loaded program. A real build leaves its own in `ran`.
    type Output = Option<Owned>;
    type Error = ();

    fn backend(&self) -> &str {
        self.job.action.backend()
    }

    fn describe(&self) -> Result<Description, Bypass> {
        refuse_side_effects(&self.options)?;
        self.further_options().try_for_each(|options| refuse_side_effects(&options))?;
        let mut key = self.class.target.describe()?;
        if let Some(code) = &self.job.code {
            if code.kind == SOURCE && self.has_debug_information() {
                key.name_working_folder()?;
            }
            key.inputs.content(&code.kind, &code.content);
        }
        for header in self.job.headers() {
            key.inputs.text("header", header.name.to_bytes()).content("text", &header.source);
        }
        for (id, value) in &self.job.constants {
            key.constants.constant(*id, value);
        }
        let Action::Link(inputs) = &self.job.action else {
            key.compile_options.options(&self.options);
            return Ok(key);
        };
        for (index, input) in inputs.iter().enumerate() {
            let mut each = self.class.devices.iter().map(|&device| input.digest(device));
            let first = each.next().flatten().filter(|first| each.all(|it| it == Some(*first)));
            let uncached =
                || Reason::UncachedInput.because(format_args!("input {index} of a link"));
            key.inputs.digest("object", first.ok_or_else(uncached)?);
        }
        key.link_options.options(&self.options);
        Ok(key)
    }

    fn sources(&self) -> Option<Sources<'_>> {
        let source = self.job.code.as_ref().filter(|code| code.kind == SOURCE)?;
        let headers = self.job.headers().iter();
        let may_be_in: &dyn Fn(&Artifact, bool) -> bool =
            if self.has_debug_information() { &|_, _| true } else { &|_, names_files| names_files };
        let base = Cache::global().base_directory().map(|base| Root::base(base, may_be_in));
        let options = [Cow::from(&self.options[..])].into_iter();
        Some(Sources {
            texts: [&source.content]
                .into_iter()
                .chain(headers.clone().map(|it| &it.source))
                .map(|it| &it[..])
                .collect(),
            options: options.chain(self.further_options().map(Cow::from)).collect(),
            header_names: headers.map(|header| header.name.to_bytes()).collect(),
            ignored: Vec::new(),
            roots: base.into_iter().collect(),
        })
    }

    fn build(&mut self) -> Result<Option<Owned>, ()> {
        match self.ran.get_or_init(|| self.job.run(self.subject, for_linking)) {
            (Some(_), CL_SUCCESS) => Ok(None),
            _ => Err(()),
        }
    }

    fn capture(&mut self, _: &Option<Owned>) -> Result<Artifact, Bypass> {
        let device = self.class.devices[0];
        let no_binary = |status| Reason::NoBinary.because(format_args!("OpenCL error {status}"));
        let program = self.ran.get().and_then(|ran| ran.0).ok_or(no_binary(CL_INVALID_PROGRAM))?;
        if self.class.target.family == Family::Pocl {
            pocl::refuse_variables(program, device)?;
            if self.class.devices != self.job.devices {
                pocl::refuse_reordered(&self.job.named_devices, &self.job.devices)?;
            }
        }
        let take = || program.binary(cl(), device).map_err(no_binary);
        let is_lean = self.class.target.family == Family::Pocl
            && self.class.devices == self.job.devices
            && words(device.info(cl(), CL_DEVICE_TYPE))
                .is_ok_and(|kind| kind.iter().any(|&it| it as u64 & CL_DEVICE_TYPE_CPU != 0));
        let artifact = if is_lean { pocl_lean::capture(take)? } else { Artifact::new(take()?) };
        let mut artifact = answers::attach(artifact, program, self.class, self.job.options());
        if self.class.target.family == Family::Pocl {
            pocl::refuse_late_reads(artifact.binary())?;
            artifact.set(pocl::CHECKED, "");
            self.folder = pocl::Folder::of(artifact.binary());
        }
        Ok(self.artifact.insert(artifact).clone())
    }

    fn load(&mut self, artifact: &Artifact) -> Option<Option<Owned>> {
        if self.class.target.family == Family::Pocl && artifact.part(pocl::CHECKED).is_none() {
            pocl::refuse_late_reads(artifact.binary()).ok()?;
        }
        let (program, folder) = self.load_for_class(artifact)?;
        (self.artifact, self.folder) = (Some(artifact.clone()), folder);
        Some(Some(program))
    }

    fn judge(&mut self, cached: &Artifact, fresh: &Artifact) -> Verdict {
        let binaries = [&cached.binary()[..], fresh.binary()];
        // Drivers call a program's source by a counter or a temporary file.
        let names_itself = |text: &[u8]| memmem::find(text, b"_FILE_").is_some();
        let verdict = match Verdict::of_code([binaries]) {
            Verdict::Unjudged => self.judge_whole(cached, fresh).unwrap_or(Verdict::Unjudged),
            verdict => verdict,
        };
        match verdict {
            Verdict::Mismatch(_) if self.job.texts().any(names_itself) => Verdict::Unjudged,
            verdict => verdict,
        }
    }

    fn recipe(&self) -> Option<Recipe> {
        let mut recipe = Recipe::new(self.backend(), self.job.step()?);
        recipe.environment = self.class.target.environment.for_recipe();
        recipe.library =
            below().loader.iter().flat_map(|it| it.as_os_str().as_bytes()).copied().collect();
        Some(recipe)
    }
}
