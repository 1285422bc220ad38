//! One copy of NVRTC.

use std::path::PathBuf;

use jitcache_drivers::{compilers::NVRTC, nvrtc::Api};
use jitcache_flow::{
    Bypass, Compiler, Facts,
    identity::{files_in, is_named, libraries_near, library_at, loaded_libraries},
};

use crate::{
    cuda::settings::{starting, starts_with_any},
    kit::{Memo, PerLibrary, refuse_unknown},
    preload::{Hook, Library},
};

/// Functions that a hit does not concern.
const UNAFFECTED: [&str; 6] = [
    "nvrtcGetErrorString",
    "nvrtcGetNumSupportedArchs",
    "nvrtcGetSupportedArchs",
    "nvrtcGetBundledHeadersInfo",
    "nvrtcGetPCH",
    "nvrtcSetPCH",
];

pub struct Nvrtc {
    pub api: Api,
    pub compiler: Compiler,
    library: Library,
    hooks: &'static [&'static Hook],
    version: String,
    identity: Memo<Facts>,
}

impl Nvrtc {
    pub fn of(library: Library, hooks: &'static [&'static Hook]) -> Option<&'static Self> {
        static ALL: PerLibrary<Nvrtc> = PerLibrary::new();
        ALL.get(library, |library| {
            let api = Api::of(&library).ok()?;
            Some(Self {
                compiler: starting(
                    &NVRTC,
                    &std::path::absolute(library_at(api.version as _)?).ok()?,
                ),
                version: api.release(),
                identity: Memo::default(),
                api,
                library,
                hooks,
            })
        })
    }

    /// The key's `compiler` field.
    pub fn identity(&self) -> Result<Facts, Bypass> {
        let identify = || {
            refuse_unknown(&self.library, self.hooks, |name| {
                starts_with_any(name, &["nvrtcGet", "nvrtcSet", "nvrtcAdd", "nvrtcCompile"])
                    && !starts_with_any(name, &UNAFFECTED)
            })?;
            let mut facts = Facts::default();
            facts.text("NVRTC", &self.version);
            self.compiler.identify(&mut facts, "libraries", self.builtins())?;
            Ok(facts)
        };
        self.identity.get_or_make(identify)
    }

    /// Whether it can ask the driver's cache, and be told not to.
    pub fn has_cache(&self) -> bool {
        self.version.split('.').map(|it| it.parse().unwrap_or(0)).ge([12, 9])
    }

    /// The library with the built-in headers, which NVRTC loads by name when it first compiles.
    fn builtins(&self) -> Vec<PathBuf> {
        let path = self.compiler.library();
        let kind = if is_named(path, &["libnvrtc.alt"]) { ".alt" } else { "" };
        let name = format!("libnvrtc-builtins{kind}.so.{}", self.version);
        let mut found = files_in(path.parent().unwrap_or(path), &[&name]);
        found.extend(loaded_libraries().into_iter().filter(|path| is_named(path, &[&name])));
        if found.is_empty() { libraries_near(path, &[&name]) } else { found }
    }

    /// Some releases do not look for it beside themselves, and leave that to the application.
    pub fn load_builtins(&self) {
        Library::load(self.builtins().iter().map(PathBuf::as_path));
    }
}
