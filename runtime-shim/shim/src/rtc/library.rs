//! One copy of a run-time compiler.

use std::{ffi::CStr, path::PathBuf};

use jitcache_drivers::rtc::Api;
use jitcache_flow::{Bypass, Compiler, Environment, Facts, identity::library_at};

use super::dialect::Dialect;
use crate::{
    kit::{Memo, PerLibrary, refuse_unknown},
    preload::Library,
};

pub struct Rtc {
    pub api: Api,
    pub compiler: Compiler,
    pub dialect: &'static Dialect,
    library: Library,
    release: String,
    identity: Memo<Facts>,
}

impl Rtc {
    pub fn of(library: Library, dialect: &'static Dialect) -> Option<&'static Self> {
        static ALL: PerLibrary<Rtc> = PerLibrary::new();
        ALL.get(library, |library| {
            let api = Api::of(&library, dialect.prefix).ok()?;
            let path = std::path::absolute(library_at(api.version as _)?).ok()?;
            let compiler = Compiler::new(dialect.table, &path, Environment::new(|_| true));
            let (release, identity) = (api.release(), Memo::default());
            Some(Self { api, compiler, dialect, library, release, identity })
        })
    }

    /// The key's `compiler` field.
    pub fn identity(&self) -> Result<Facts, Bypass> {
        let Dialect { prefix, hooks, unaffected, table, .. } = self.dialect;
        self.identity.get_or_make(|| {
            refuse_unknown(&self.library, hooks, |name| {
                let rest = name.strip_prefix(prefix).unwrap_or_default();
                let is_among = |starts: &[&str]| starts.iter().any(|it| rest.starts_with(it));
                is_among(&["Get", "Set", "Add", "Compile", "Link"]) && !is_among(unaffected)
            })?;
            let mut facts = Facts::default();
            facts.text(table.name, &self.release);
            self.compiler.identify(&mut facts, "libraries", self.parts()).map(|()| facts)
        })
    }

    pub fn uncached(&self) -> Option<&'static CStr> {
        (self.dialect.uncached)(&self.release)
    }

    fn parts(&self) -> Vec<PathBuf> {
        (self.dialect.parts)(self.compiler.library(), &self.release)
    }

    /// Some releases of NVRTC do not look for theirs beside themselves, and leave that to the
    /// application.
    pub fn load_parts(&self) {
        Library::load(self.parts().iter().map(PathBuf::as_path));
    }
}
