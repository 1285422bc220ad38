//! One build, compile or link, taken through the flow once for each class of its devices.

use std::{
    borrow::Cow,
    cell::OnceCell,
    ffi::{CStr, CString},
    os::unix::ffi::OsStrExt,
    ptr,
    sync::Mutex,
};

use bytes::Bytes;
use jitcache_flow::{
    Artifact, Build, Bypass, Cache, Description, Receipt,
    drivers::{Family, refuse_side_effects},
    files::{Root, Sources, without_base},
    opencl::Target,
    recipe::{Constant, Input, Recipe, Step},
};
use opencl_sys::*;

use super::{
    answers::{self, Answers},
    build::for_linking,
    create::SOURCE,
    devices::{Class, classes},
    driver::{Context, Device, Handle, Owned, below, call, list, strings},
    pocl,
    program::{ClassResult, Hit, Outcome, Program, StandIn},
};

pub struct Job {
    pub action: Action,
    pub context: Context,
    /// As the application listed them, and what that comes to.
    pub named_devices: Vec<Device>,
    pub devices: Vec<Device>,
    pub options: Option<CString>,
    pub code: Option<Input>,
    pub constants: Vec<(u32, Vec<u8>)>,
}

pub enum Action {
    Build,
    Compile(Vec<Header>),
    Link(Vec<LinkInput>),
}

pub struct Header {
    pub handle: Handle,
    pub name: CString,
    pub source: Bytes,
}

/// What a link needs to know of an input. It holds no reference, which the application could count.
pub struct LinkInput {
    handle: Handle,
    origin: Origin,
}

enum Origin {
    /// A step that went through the cache, and its receipts for each device.
    Cached(Option<Step>, Vec<(Device, Receipt)>),
    /// A program that the application made from a binary.
    Binary,
    Uncached,
}

impl Action {
    pub fn backend(&self) -> &'static str {
        match self {
            Self::Build => "opencl/build",
            Self::Compile(_) => "opencl/compile",
            Self::Link(_) => "opencl/link",
        }
    }
}

impl LinkInput {
    pub fn of(handle: Handle, context: Context) -> Self {
        let origin = match Program::find(handle) {
            None => Origin::Binary,
            Some(program) => match program.outcome().filter(|_| program.context == context) {
                None => Origin::Uncached,
                Some(outcome) => {
                    let receipt =
                        |&it: &Device| Some((it, outcome.result_for(it)?.receipt.clone()?));
                    let receipts = outcome.job.devices.iter().filter_map(receipt).collect();
                    Origin::Cached(outcome.job.step(), receipts)
                }
            },
        };
        Self { handle, origin }
    }

    /// What stands for this input on `device`.
    fn digest(&self, device: Device) -> Option<jitcache_flow::Digest> {
        match &self.origin {
            Origin::Cached(_, receipts) => {
                Some(receipts.iter().find(|it| it.0 == device)?.1.digest())
            }
            Origin::Binary => {
                let binary = self.handle.binary(device).ok().filter(|binary| !binary.is_empty())?;
                Some(jitcache_flow::Digest::of(&binary))
            }
            Origin::Uncached => None,
        }
    }
}

/// The program that a call leaves, and its status. A failed link may leave one, for its log.
type Ran = (Option<Handle>, cl_int);

impl Job {
    pub fn options(&self) -> &CStr {
        self.options.as_deref().unwrap_or_default()
    }

    /// The real call. `subject` is the program of a build or a compile.
    pub fn run(&self, subject: Option<Handle>) -> Ran {
        let (count, devices) = list(&self.named_devices);
        let options = self.options.as_deref().map_or(ptr::null(), CStr::as_ptr);
        let (program, none) = (subject.map_or(ptr::null_mut(), |it| it.0), ptr::null_mut());
        // SAFETY: every list and string outlives the call, which has no callback.
        unsafe {
            match &self.action {
                Action::Build => {
                    (subject, call!(clBuildProgram(program, count, devices, options, None, none)))
                }
                Action::Compile(headers) => {
                    let handles: Vec<_> = headers.iter().map(|header| header.handle).collect();
                    let names: Vec<_> = headers.iter().map(|header| header.name.as_ptr()).collect();
                    let ((many, handles), names) = (list(&handles), strings(&names));
                    let status = call!(clCompileProgram(
                        program, count, devices, options, many, handles, names, None, none
                    ));
                    (subject, status)
                }
                Action::Link(inputs) => {
                    let inputs: Vec<_> = inputs.iter().map(|it| for_linking(it.handle)).collect();
                    let ((many, inputs), mut status) = (list(&inputs), CL_SUCCESS);
                    let program = call!(clLinkProgram(
                        self.context.0,
                        count,
                        devices,
                        options,
                        many,
                        inputs,
                        None,
                        none,
                        &mut status
                    ));
                    ((!program.is_null()).then_some(Handle(program)), status)
                }
            }
        }
    }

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
                artifact: artifact.filter(|_| built.hit && !is_single),
                receipt: built.receipt,
                class,
            });
        }
        if ran.get().is_none()
            && let Some(loaded) = loaded.or_else(|| self.load_together(&results))
        {
            let (program, stand_in) = match subject {
                Some(it) => (it, Some(StandIn { loaded, _original: Owned::retain(it) })),
                None => (loaded.into_handle(), None),
            };
            let hit = Some(Hit { stand_in, is_built: Mutex::new(false) });
            return (Some(program), CL_SUCCESS, Some(Outcome { job: self, results, hit }));
        }
        let (program, status) = *ran.get_or_init(|| self.run(subject));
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

    /// A program made from cached binaries, and the folder where PoCL keeps the first one's files.
    fn load(
        &self,
        entries: &[(Device, &Target, &Artifact)],
    ) -> Option<(Owned, Option<pocl::Folder>)> {
        let (binaries, folders): (Vec<_>, Vec<_>) = entries
            .iter()
            .map(|(_, target, artifact)| match target.family {
                Family::Pocl => pocl::unpack(artifact),
                _ => (Cow::from(&artifact.binary()[..]), None),
            })
            .unzip();
        let binaries: Vec<_> =
            entries.iter().zip(&binaries).map(|(it, to)| (it.0, &to[..])).collect();
        let program = Owned::from_binaries(self.context, &binaries)?;
        let is_library = self.has_option(b"-create-library");
        match self.action {
            Action::Build => program.handle().build(&[], self.options.as_deref()).ok()?,
            // A build may not take a link's options.
            Action::Link(_) if !is_library => program.handle().build(&[], None).ok()?,
            _ => {}
        }
        Some((program, folders.into_iter().next().flatten()))
    }

    fn has_option(&self, option: &[u8]) -> bool {
        self.options().to_bytes().split(u8::is_ascii_whitespace).any(|word| word == option)
    }

    fn headers(&self) -> &[Header] {
        if let Action::Compile(headers) = &self.action { headers } else { &[] }
    }

    /// The calls for a recipe, unless an input's are not known.
    fn step(&self) -> Option<Step> {
        let header = |header: &Header| Input {
            name: header.name.to_bytes().into(),
            ..Input::new("header", header.source.clone())
        };
        let step = |input: &LinkInput| match &input.origin {
            Origin::Cached(step, _) => step.clone(),
            _ => None,
        };
        let constant = |(id, value): &(u32, Vec<u8>)| Constant { id: *id, value: value.clone() };
        Some(Step {
            action: self.action.backend().trim_start_matches("opencl/").to_owned(),
            inputs: self.code.iter().cloned().chain(self.headers().iter().map(header)).collect(),
            steps: match &self.action {
                Action::Link(inputs) => inputs.iter().map(step).collect::<Option<_>>()?,
                _ => Vec::new(),
            },
            options: self.options.iter().map(|options| options.to_bytes().into()).collect(),
            constants: self.constants.iter().map(constant).collect(),
        })
    }
}

/// A job as the flow sees it, for one class of devices.
struct ForClass<'a> {
    job: &'a Job,
    class: &'a Class,
    subject: Option<Handle>,
    ran: &'a OnceCell<Ran>,
    /// The options as the key holds them.
    options: Cow<'a, [u8]>,
    /// What was loaded or captured.
    artifact: Option<Artifact>,
    folder: Option<pocl::Folder>,
}

impl<'a> ForClass<'a> {
    fn new(
        job: &'a Job,
        class: &'a Class,
        subject: Option<Handle>,
        ran: &'a OnceCell<Ran>,
    ) -> Self {
        let options = without_base(job.options().to_bytes(), Cache::global().base_directory());
        Self { job, class, subject, ran, options, artifact: None, folder: None }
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
                || Bypass::new("uncached-input", format_args!("input {index} of a link"));
            key.inputs.digest("object", first.ok_or_else(uncached)?);
        }
        key.link_options.options(&self.options);
        Ok(key)
    }

    fn sources(&self) -> Option<Sources<'_>> {
        let source = self.job.code.as_ref().filter(|code| code.kind == SOURCE)?;
        let headers = self.job.headers().iter();
        let may_be_in: &dyn Fn(&Artifact, bool) -> bool =
            if self.job.has_option(b"-g") { &|_, _| true } else { &|_, names_files| names_files };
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
            ignored: self.class.target.family.private_folders(),
            roots: base.into_iter().collect(),
        })
    }

    fn build(&mut self) -> Result<Option<Owned>, ()> {
        match self.ran.get_or_init(|| self.job.run(self.subject)) {
            (Some(_), CL_SUCCESS) => Ok(None),
            _ => Err(()),
        }
    }

    fn capture(&mut self, _: &Option<Owned>) -> Result<Artifact, Bypass> {
        let device = self.class.devices[0];
        let no_binary = |status| Bypass::new("no-binary", format_args!("OpenCL error {status}"));
        let program = self.ran.get().and_then(|ran| ran.0).ok_or(no_binary(CL_INVALID_PROGRAM))?;
        let binary = program.binary(device).map_err(no_binary)?;
        let artifact = answers::attach(Artifact::new(binary), program, device, self.job.options());
        if self.class.target.family == Family::Pocl {
            self.folder = pocl::Folder::of(artifact.binary());
        }
        Ok(self.artifact.insert(artifact).clone())
    }

    fn load(&mut self, artifact: &Artifact) -> Option<Option<Owned>> {
        let entry = |&device| (device, &*self.class.target, artifact);
        let (program, folder) =
            self.job.load(&self.class.devices.iter().map(entry).collect::<Vec<_>>())?;
        (self.artifact, self.folder) = (Some(artifact.clone()), folder);
        Some(Some(program))
    }

    fn recipe(&self) -> Option<Recipe> {
        let mut recipe = Recipe::new(self.backend(), self.job.step()?);
        recipe.environment = self.class.target.environment.for_recipe();
        recipe.library =
            below().loader.iter().flat_map(|it| it.as_os_str().as_bytes()).copied().collect();
        Some(recipe)
    }
}
