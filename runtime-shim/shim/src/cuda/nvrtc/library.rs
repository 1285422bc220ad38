//! One copy of NVRTC.

use std::path::PathBuf;

use jitcache_drivers::nvrtc::Api;
use jitcache_flow::{
    Bypass, Environment, Facts,
    identity::{add_libraries, files_in, is_named, libraries_near, library_at, loaded_libraries},
};

use crate::{
    cuda::settings::{environment, starts_with_any},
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
    pub environment: Environment,
    pub path: PathBuf,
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
                environment: environment(|name| {
                    starts_with_any(name, &["NVRTC_APPEND", "NVRTC_PREPEND", "NVRTCWIZ", "EDG_"])
                }),
                path: std::path::absolute(library_at(api.version as _)?).ok()?,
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
            let libraries = self.builtins().into_iter().chain([self.path.clone()]);
            add_libraries(&mut facts, "libraries", libraries)?;
            Ok(facts)
        };
        self.identity.get_or_make(identify)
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
