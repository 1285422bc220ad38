//! One copy of NVRTC.

use std::{
    ffi::{c_char, c_int, c_void},
    path::PathBuf,
    sync::OnceLock,
};

use jitcache_flow::{
    Bypass, Environment, Facts,
    identity::{add_libraries, files_in, is_named, libraries_near, library_at, loaded_libraries},
};

use super::HOOKS;
use crate::{
    cuda::{
        foreign::{Getter, Handle, PerLibrary, Status, Strings, find, refuse_unknown},
        settings::{environment, starts_with_any},
    },
    preload::Library,
};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Output {
    Cubin,
    Tile,
    Lto,
    Optix,
    Ptx,
    Log,
}

impl Output {
    /// The first that is not empty is an entry's binary.
    pub const ALL: [Self; 6] =
        [Self::Cubin, Self::Tile, Self::Lto, Self::Optix, Self::Ptx, Self::Log];

    /// As in its getter's name.
    pub fn name(self) -> &'static str {
        ["CUBIN", "TileIR", "LTOIR", "OptiXIR", "PTX", "ProgramLog"][self as usize]
    }
}

/// Functions that a hit does not concern.
const UNAFFECTED: [&str; 6] = [
    "nvrtcGetErrorString",
    "nvrtcGetNumSupportedArchs",
    "nvrtcGetSupportedArchs",
    "nvrtcGetBundledHeadersInfo",
    "nvrtcGetPCH",
    "nvrtcSetPCH",
];

type Create = unsafe extern "C" fn(
    *mut Handle,
    *const c_char,
    *const c_char,
    c_int,
    Strings,
    Strings,
) -> Status;

pub struct Nvrtc {
    pub create: Create,
    pub destroy: unsafe extern "C" fn(*mut Handle) -> Status,
    pub add_expression: unsafe extern "C" fn(Handle, *const c_char) -> Status,
    pub set_callback: Option<unsafe extern "C" fn(Handle, *mut c_void, *mut c_void) -> Status>,
    pub compile: unsafe extern "C" fn(Handle, c_int, Strings) -> Status,
    pub lowered_name: unsafe extern "C" fn(Handle, *const c_char, *mut *const c_char) -> Status,
    getters: [Option<Getter>; Output::ALL.len()],
    pub environment: Environment,
    pub path: PathBuf,
    library: Library,
    version: String,
    identity: OnceLock<Result<Facts, Bypass>>,
}

impl Nvrtc {
    pub fn of(library: Library) -> Option<&'static Self> {
        static ALL: PerLibrary<Nvrtc> = PerLibrary::new();
        ALL.get(library, Self::new)
    }

    fn new(library: Library) -> Option<Self> {
        let (mut major, mut minor) = (0, 0);
        // SAFETY: each type is that of the function of its name.
        unsafe {
            let version: unsafe extern "C" fn(*mut c_int, *mut c_int) -> Status =
                find(&library, "nvrtcVersion")?;
            version(&mut major, &mut minor);
            let getter = |output: Output| {
                Some(Getter {
                    size: find(&library, &format!("nvrtcGet{}Size", output.name()))?,
                    bytes: find(&library, &format!("nvrtcGet{}", output.name()))?,
                })
            };
            Some(Self {
                create: find(&library, "nvrtcCreateProgram")?,
                destroy: find(&library, "nvrtcDestroyProgram")?,
                add_expression: find(&library, "nvrtcAddNameExpression")?,
                set_callback: find(&library, "nvrtcSetFlowCallback"),
                compile: find(&library, "nvrtcCompileProgram")?,
                lowered_name: find(&library, "nvrtcGetLoweredName")?,
                getters: Output::ALL.map(getter),
                environment: environment(|name| {
                    starts_with_any(name, &["NVRTC_APPEND", "NVRTC_PREPEND", "NVRTCWIZ", "EDG_"])
                }),
                path: std::path::absolute(library_at(version as _)?).ok()?,
                version: format!("{major}.{minor}"),
                identity: OnceLock::new(),
                library,
            })
        }
    }

    pub fn getter(&self, output: Output) -> Option<Getter> {
        self.getters[output as usize]
    }

    /// The key's `compiler` field.
    pub fn identity(&self) -> Result<Facts, Bypass> {
        let identify = || {
            refuse_unknown(&self.library, |name| {
                starts_with_any(name, &["nvrtcGet", "nvrtcSet", "nvrtcAdd", "nvrtcCompile"])
                    && !starts_with_any(name, &UNAFFECTED)
                    && !HOOKS.iter().any(|hook| hook.name().to_bytes() == name.as_bytes())
            })?;
            let mut facts = Facts::default();
            facts.text("NVRTC", &self.version);
            let libraries = self.builtins().into_iter().chain([self.path.clone()]);
            add_libraries(&mut facts, "libraries", libraries)?;
            Ok(facts)
        };
        self.identity.get_or_init(identify).clone()
    }

    /// The library with the built-in headers, which NVRTC loads by name when it first compiles.
    fn builtins(&self) -> Vec<PathBuf> {
        let kind = if is_named(&self.path, &["libnvrtc.alt"]) { ".alt" } else { "" };
        let name = format!("libnvrtc-builtins{kind}.so.{}", self.version);
        let mut found = files_in(self.path.parent().unwrap_or(&self.path), &[&name]);
        found.extend(loaded_libraries().into_iter().filter(|path| is_named(path, &[&name])));
        if found.is_empty() { libraries_near(&self.path, &[&name]) } else { found }
    }

    /// Some releases do not look for it beside themselves, and leave that to the application.
    pub fn load_builtins(&self) {
        Library::load(self.builtins().iter().map(PathBuf::as_path));
    }
}
