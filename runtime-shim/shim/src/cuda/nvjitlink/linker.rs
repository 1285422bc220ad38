//! One copy of nvJitLink, and one of its linkers.

use std::{
    ffi::{CString, c_char},
    os::unix::ffi::OsStrExt,
    path::PathBuf,
    ptr,
    sync::OnceLock,
};

use jitcache_flow::{
    Artifact, Bypass, Description, Environment, Facts,
    identity::{add_libraries, library_at},
    recipe::{Recipe, Step},
};

use super::HOOKS;
use crate::{
    cuda::{
        foreign::{Getter, Handle, PerLibrary, Status, Strings, find, refuse_unknown},
        link::{Input, Linker},
        settings::{environment, flags, refuse_option},
    },
    preload::Library,
};

const CUBIN: u32 = 1;
const LTO_IR: u32 = 3;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Output {
    Cubin,
    Ptx,
    Lto,
    Errors,
    Information,
}

impl Output {
    const ALL: [Self; 5] = [Self::Cubin, Self::Ptx, Self::Lto, Self::Errors, Self::Information];

    /// As in its getter's name.
    pub fn name(self) -> &'static str {
        ["LinkedCubin", "LinkedPtx", "LinkedLTOIR", "ErrorLog", "InfoLog"][self as usize]
    }
}

pub struct NvJitLink {
    pub create: unsafe extern "C" fn(*mut Handle, u32, Strings) -> Status,
    pub destroy: unsafe extern "C" fn(*mut Handle) -> Status,
    pub add_data: unsafe extern "C" fn(Handle, u32, *const u8, usize, *const c_char) -> Status,
    pub add_file: unsafe extern "C" fn(Handle, u32, *const c_char) -> Status,
    complete: unsafe extern "C" fn(Handle) -> Status,
    getters: [Option<Getter>; Output::ALL.len()],
    environment: Environment,
    path: PathBuf,
    library: Library,
    identity: OnceLock<Result<Facts, Bypass>>,
}

/// The first releases have only the names with a version.
///
/// # Safety
/// As for [`find`].
unsafe fn function<F: Copy>(library: &Library, name: &str) -> Option<F> {
    // SAFETY: the caller's promise.
    unsafe {
        find(library, &format!("nvJitLink{name}"))
            .or_else(|| find(library, &format!("__nvJitLink{name}_12_0")))
    }
}

impl NvJitLink {
    pub fn of(library: Library) -> Option<&'static Self> {
        static ALL: PerLibrary<NvJitLink> = PerLibrary::new();
        ALL.get(library, Self::new)
    }

    fn new(library: Library) -> Option<Self> {
        // SAFETY: each type is that of the function of its name.
        unsafe {
            let getter = |output: Output| {
                Some(Getter {
                    size: function(&library, &format!("Get{}Size", output.name()))?,
                    bytes: function(&library, &format!("Get{}", output.name()))?,
                })
            };
            Some(Self {
                create: function(&library, "Create")?,
                destroy: function(&library, "Destroy")?,
                add_data: function(&library, "AddData")?,
                add_file: function(&library, "AddFile")?,
                complete: function(&library, "Complete")?,
                getters: Output::ALL.map(getter),
                environment: environment(|name| name.starts_with("NVJITLINK_TRACE")),
                path: std::path::absolute(library_at(function(&library, "Complete")?)?).ok()?,
                identity: OnceLock::new(),
                library,
            })
        }
    }

    pub fn getter(&self, output: Output) -> Option<Getter> {
        self.getters[output as usize]
    }

    fn identity(&self) -> Result<Facts, Bypass> {
        let identify = || {
            refuse_unknown(&self.library, |name| {
                name.trim_start_matches('_').starts_with("nvJitLink")
                    && !["nvJitLinkVersion", "__nvJitLinkAPI"].contains(&name)
                    && !HOOKS.iter().any(|hook| hook.name().to_bytes() == name.as_bytes())
            })?;
            let mut facts = Facts::default();
            add_libraries(&mut facts, "nvJitLink", [self.path.clone()])?;
            Ok(facts)
        };
        self.identity.get_or_init(identify).clone()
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
        unsafe { self.library.getter(output)?.read(self.handle as Handle) }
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
        key.environment = self.library.environment.facts()?;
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
            (self.library.add_data)(handle, input.kind, content.as_ptr(), content.len(), name)
        }
    }

    fn complete(&mut self) -> Status {
        // SAFETY: a live linker.
        unsafe { (self.library.complete)(self.handle as Handle) }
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
        let mut recipe = Recipe::new(Self::LINK, step);
        recipe.library = self.library.path.as_os_str().as_bytes().into();
        recipe.environment = self.library.environment.for_recipe();
        recipe
    }
}
