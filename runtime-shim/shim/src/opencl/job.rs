//! One build, compile or link: its arguments, the real call, and a load in its place.

use std::{
    borrow::Cow,
    ffi::{CStr, CString},
};

use bytes::Bytes;
use jitcache_flow::{
    Artifact, Digest, Receipt,
    identity::opencl::Family,
    identity::opencl::Target,
    recipe::{Constant, Input, Step},
};
use opencl_sys::*;

use super::{
    driver::{Context, Device, Handle, Owned, cl},
    pocl,
};

/// The kinds of code, in keys and recipes.
pub const SOURCE: &str = "source";
pub const IL: &str = "il";
pub const BINARY: &str = "binary";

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

/// What a link needs to know of an input. It holds no reference, which the application could count.
pub struct LinkInput {
    pub handle: Handle,
    pub origin: Origin,
}

pub enum Origin {
    /// A step that went through the cache, and its receipts for each device.
    Cached(Option<Step>, Vec<(Device, Receipt)>),
    /// A program that the application made from a binary.
    Binary,
    Uncached,
}

impl LinkInput {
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
                let binary =
                    self.handle.binary(cl(), device).ok().filter(|binary| !binary.is_empty())?;
                Some(Digest::of(&binary))
            }
            Origin::Uncached => None,
        }
    }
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

    /// The real call. `subject` is the program of a build or a compile, and `linkable` gives what a
    /// link takes for each of the application's inputs.
    pub fn run(&self, subject: Option<Handle>, linkable: fn(Handle) -> Handle) -> Ran {
        let (devices, options) = (&self.named_devices[..], self.options.as_deref());
        let result = match (&self.action, subject) {
            (Action::Link(inputs), _) => {
                let inputs: Vec<_> = inputs.iter().map(|it| linkable(it.handle)).collect();
                return self.context.link(cl(), devices, options, &inputs);
            }
            (Action::Build, Some(program)) => program.build(cl(), devices, options),
            (Action::Compile(headers), Some(program)) => {
                let create = |it: &Header| Owned::from_source(cl(), self.context, &it.source);
                headers.iter().map(create).collect::<Result<Vec<_>, _>>().and_then(|programs| {
                    let names = headers.iter().map(|header| header.name.as_c_str());
                    let headers: Vec<_> = programs.iter().map(Owned::program).zip(names).collect();
                    program.compile(cl(), devices, options, &headers)
                })
            }
            (_, None) => Err(CL_INVALID_PROGRAM),
        };
        (subject, result.err().unwrap_or(CL_SUCCESS))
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
        let program = Owned::from_binaries(cl(), self.context, &binaries).ok()?;
        let is_library = self.has_option(b"-create-library");
        match self.action {
            Action::Build => program.program().build(cl(), &[], self.options.as_deref()).ok()?,
            // A build may not take a link's options.
            Action::Link(_) if !is_library => program.program().build(cl(), &[], None).ok()?,
            _ => {}
        }
        Some((program, folders.into_iter().next().flatten()))
    }

    pub fn has_option(&self, option: &[u8]) -> bool {
        self.options().to_bytes().split(u8::is_ascii_whitespace).any(|word| word == option)
    }

    /// Its source, embedded headers and options.
    pub fn texts(&self) -> impl Iterator<Item = &[u8]> {
        let source = self.code.iter().filter(|code| code.kind == SOURCE).map(|it| &it.content[..]);
        let headers = self.headers().iter().map(|header| &header.source[..]);
        source.chain(headers).chain([self.options().to_bytes()])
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
