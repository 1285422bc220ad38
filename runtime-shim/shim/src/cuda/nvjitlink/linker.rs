//! One copy of nvJitLink, and one of its linkers.

use std::{ffi::CString, ptr};

use jitcache_drivers::{
    compilers::NVJITLINK,
    ffi::{Handle, Status},
    nvjitlink::{Api, CUBIN, LTO_IR, Output},
};
use jitcache_flow::{
    Artifact, Bypass, Compiler, Description, Facts,
    identity::library_at,
    recipe::{Recipe, Step},
};

use crate::{
    cuda::settings::{flags, refuse_option, starting},
    kit::{Memo, PerLibrary, recipe_for, refuse_unknown},
    link::{Input, Linker},
    preload::{Hook, Library},
};

pub struct NvJitLink {
    pub api: Api,
    compiler: Compiler,
    library: Library,
    hooks: &'static [&'static Hook],
    identity: Memo<Facts>,
}

impl NvJitLink {
    pub fn of(library: Library, hooks: &'static [&'static Hook]) -> Option<&'static Self> {
        static ALL: PerLibrary<NvJitLink> = PerLibrary::new();
        ALL.get(library, |library| {
            let api = Api::of(&library).ok()?;
            Some(Self {
                compiler: starting(
                    &NVJITLINK,
                    &std::path::absolute(library_at(api.steps.complete as _)?).ok()?,
                ),
                identity: Memo::default(),
                api,
                library,
                hooks,
            })
        })
    }

    fn identity(&self) -> Result<Facts, Bypass> {
        let identify = || {
            refuse_unknown(&self.library, self.hooks, |name| {
                name.trim_start_matches('_').starts_with("nvJitLink")
                    && !["nvJitLinkVersion", "__nvJitLinkAPI"].contains(&name)
            })?;
            let mut facts = Facts::default();
            self.compiler.identify(&mut facts, "nvJitLink", None)?;
            Ok(facts)
        };
        self.identity.get_or_make(identify)
    }
}

pub struct JitLink {
    pub library: &'static NvJitLink,
    handle: usize,
    options: Vec<CString>,
}

impl JitLink {
    /// `handle` stays alive for as long as this is used.
    pub fn new(library: &'static NvJitLink, handle: Handle, options: Vec<CString>) -> Self {
        Self { library, handle: handle as usize, options }
    }

    /// The output that an entry holds. Asking for one that was not made adds to the error log.
    pub fn main_output(&self) -> Output {
        let is_ptx = self.options.iter().any(|option| flags(option.to_bytes()).eq(["ptx"]));
        if is_ptx { Output::Ptx } else { Output::Cubin }
    }

    fn read(&self, output: Output) -> Option<Vec<u8>> {
        // SAFETY: a live linker of that library.
        unsafe { self.library.api.getter(output)?.read(self.handle as Handle) }
    }
}

impl Linker for JitLink {
    const ADD: &str = "nvjitlink/add";
    const LINK: &str = "nvjitlink/link";

    fn describe(&self) -> Result<Description, Bypass> {
        let mut key = Description::default();
        for option in &self.options {
            refuse_option(option.to_bytes())?;
            key.link_options.options(option.to_bytes());
        }
        key.compiler = self.library.identity()?;
        key.watch(&self.library.compiler)?;
        Ok(key)
    }

    fn may_compile(kind: u32) -> bool {
        ![CUBIN, LTO_IR].contains(&kind)
    }

    fn add(&mut self, input: &Input) -> Status {
        let (content, name) = (input.content(), input.name.as_deref());
        let (handle, name) = (self.handle as Handle, name.map_or(ptr::null(), |it| it.as_ptr()));
        // SAFETY: a live linker. The session keeps the input for as long.
        unsafe {
            (self.library.api.steps.add_data)(
                handle,
                input.kind,
                content.as_ptr(),
                content.len(),
                name,
            )
        }
    }

    fn complete(&mut self) -> Status {
        // SAFETY: a live linker.
        unsafe { (self.library.api.steps.complete)(self.handle as Handle) }
    }

    fn result(&self) -> Option<Artifact> {
        self.read(self.main_output()).map(Artifact::new)
    }

    fn logs(&self) -> Vec<(&'static str, Vec<u8>)> {
        let logs = [Output::Errors, Output::Information].into_iter();
        logs.filter_map(|log| Some((log.name(), self.read(log)?))).collect()
    }

    fn recipe(&self) -> Recipe {
        let options = self.options.iter().map(|option| option.to_bytes().into()).collect();
        let step = Step { action: "link".to_owned(), options, ..Step::default() };
        recipe_for(&self.library.compiler, Self::LINK, step)
    }
}
