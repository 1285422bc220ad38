//! One build, compile or link, taken through the flow once for each class of its devices.

use std::{
    borrow::Cow,
    cell::OnceCell,
    ffi::{CStr, CString},
    ptr,
    sync::Mutex,
};

use bytes::Bytes;
use jitcache_flow::{
    Artifact, Cache,
    drivers::Family,
    opencl::Target,
    recipe::{Constant, Input, Step},
};
use opencl_sys::*;

use super::{
    answers::Answers,
    devices::classes,
    driver::{Context, Device, Handle, Owned, call, list, strings},
    for_class::ForClass,
    link_input::{LinkInput, for_linking},
    pocl,
    program::{ClassResult, Hit, Outcome, StandIn},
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

/// It holds no handle: the application may release its program before a hit is built after all.
pub struct Header {
    pub name: CString,
    pub source: Bytes,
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

/// The program that a call leaves, and its status. A failed link may leave one, for its log.
pub type Ran = (Option<Handle>, cl_int);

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
                    let create = |header: &Header| Owned::from_source(self.context, &header.source);
                    let Some(programs) = headers.iter().map(create).collect::<Option<Vec<_>>>()
                    else {
                        return (subject, CL_OUT_OF_HOST_MEMORY);
                    };
                    let handles: Vec<_> = programs.iter().map(Owned::handle).collect();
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
                artifact: artifact.filter(|_| built.hit),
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
    pub fn load(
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

    pub fn has_option(&self, option: &[u8]) -> bool {
        self.options().to_bytes().split(u8::is_ascii_whitespace).any(|word| word == option)
    }

    pub fn headers(&self) -> &[Header] {
        if let Action::Compile(headers) = &self.action { headers } else { &[] }
    }

    /// The calls for a recipe, unless an input's are not known.
    pub fn step(&self) -> Option<Step> {
        let header = |header: &Header| Input {
            name: header.name.to_bytes().into(),
            ..Input::new("header", header.source.clone())
        };
        let constant = |(id, value): &(u32, Vec<u8>)| Constant { id: *id, value: value.clone() };
        Some(Step {
            action: self.action.backend().trim_start_matches("opencl/").to_owned(),
            inputs: self.code.iter().cloned().chain(self.headers().iter().map(header)).collect(),
            steps: match &self.action {
                Action::Link(inputs) => {
                    inputs.iter().map(LinkInput::step).collect::<Option<_>>()?
                }
                _ => Vec::new(),
            },
            options: self.options.iter().map(|options| options.to_bytes().into()).collect(),
            constants: self.constants.iter().map(constant).collect(),
        })
    }
}
