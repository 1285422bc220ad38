//! A compiler in this process: its table, applied to one installation.

use std::{
    collections::HashSet,
    env, fmt,
    fs::{self, File},
    path::{Path, PathBuf},
    sync::Arc,
};

use jitcache_drivers::compilers::{Parts, Place, Table};
use object::{Object, ObjectSection, ReadCache};

use super::{
    Environment, Facts,
    libraries::{add_libraries, files_in, is_named, libraries_near, loaded_libraries},
    stamp::Stamp,
    variables::Variables,
};
use crate::{Bypass, Reason, environ::is_on, process::OnceBox};

/// Make one for each library, when it starts. [`crate::Description::watch`] has its builds observed.
#[derive(Clone)]
pub struct Compiler(Arc<Installed>);

struct Installed {
    table: &'static Table,
    library: PathBuf,
    environment: Environment,
    variables: Variables,
    /// The files of its identity, as they were then.
    identified: OnceBox<Vec<(PathBuf, Option<Stamp>)>>,
}

/// Names that any library may hold, and that differ between one shell and the next.
const EVERYDAY: [&str; 14] = [
    "_",
    "HOME",
    "HOSTNAME",
    "LANG",
    "LD_LIBRARY_PATH",
    "LD_PRELOAD",
    "LOGNAME",
    "OLDPWD",
    "PATH",
    "PWD",
    "SHELL",
    "TERM",
    "TMPDIR",
    "USER",
];

impl Compiler {
    /// `library` is the path that the loader has for it. `start` is `Environment::new(|_| true)`,
    /// made when the driver started.
    pub fn new(table: &'static Table, library: &Path, start: Environment) -> Self {
        let debug_keys = table.debug_keys.filter(|keys| is_on(keys.switch));
        let mut environment = match (table.variables, debug_keys) {
            (Some(listed), None) => start.narrowed(listed),
            (Some(listed), Some(keys)) => {
                let named = named_in(library);
                let is_other = move |name: &str| keys.except.iter().any(|it| name.starts_with(it));
                start.narrowed(move |name| listed(name) || (named(name) && !is_other(name)))
            }
            (None, _) => start.narrowed(named_in(library)).with_secret_values(),
        };
        for name in debug_keys.iter().flat_map(|keys| keys.files) {
            environment = environment.with_file(name, name);
        }
        for &(label, place) in table.files {
            environment = environment.with_file(label, located(place, library));
        }
        Self(Arc::new(Installed {
            table,
            library: library.into(),
            variables: Variables::already_read(environment.secrets()),
            environment,
            identified: OnceBox::new(),
        }))
    }

    pub fn table(&self) -> &'static Table {
        self.0.table
    }

    pub fn library(&self) -> &Path {
        &self.0.library
    }

    /// The settings that go into its keys.
    pub fn environment(&self) -> &Environment {
        &self.0.environment
    }

    pub(crate) fn variables(&self) -> &Variables {
        &self.0.variables
    }

    /// Adds the identity of the library, of its table's parts and of `further` files to a key's
    /// `compiler` field.
    pub fn identify(
        &self,
        facts: &mut Facts,
        label: &str,
        further: impl IntoIterator<Item = PathBuf>,
    ) -> Result<(), Bypass> {
        let mut files = self.find(self.0.table.parts);
        files.extend(further.into_iter().chain([self.0.library.clone()]));
        // The program may leave its working folder.
        let stamped = |path| Some((std::path::absolute(path).ok()?, stamp(path)));
        self.0.identified.get_or_init(|| {
            Box::new(files.iter().map(AsRef::as_ref).filter_map(stamped).collect())
        });
        add_libraries(facts, label, files)
    }

    /// Refuses a build that may have loaded a part which is newer than the identity.
    pub(crate) fn refuse_if_replaced(&self) -> Result<(), Bypass> {
        let mut files = self.0.identified.get().into_iter().flatten();
        files.find(|(path, then)| stamp(path) != *then).map_or(Ok(()), |(path, _)| {
            Err(Reason::UnknownCompiler.because(format_args!("{} was replaced", path.display())))
        })
    }

    pub(crate) fn find(&self, parts: &[Parts]) -> Vec<PathBuf> {
        parts_of(&self.0.library, parts)
    }

    /// Whether the key already holds what is at `path`.
    pub(crate) fn is_in_key(&self, path: &Path) -> bool {
        let Installed { table, library, environment, identified, .. } = &*self.0;
        let is_part = |(part, then): &(PathBuf, Option<Stamp>)| {
            part.file_name() == path.file_name() && stamp(path) == *then
        };
        let is_beside = |&(_, place): &(&str, Place)| matches!(place, Place::BesideLibrary(name) if library.with_file_name(name) == path);
        environment.has_file(path)
            || table.files.iter().any(is_beside)
            || identified.get().is_some_and(|files| files.iter().any(is_part))
    }
}

impl PartialEq for Compiler {
    fn eq(&self, other: &Self) -> bool {
        self.0.library == other.0.library
    }
}

impl Eq for Compiler {}

impl fmt::Debug for Compiler {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} in {}", self.0.table.name, self.0.library.display())
    }
}

pub(crate) fn parts_of(library: &Path, parts: &[Parts]) -> Vec<PathBuf> {
    let library = library.canonicalize().unwrap_or_else(|_| library.into());
    let folder = library.parent().unwrap_or(Path::new("/"));
    let find = |parts: &Parts| match *parts {
        Parts::In(inside, prefixes) => files_in(&folder.join(inside), prefixes),
        Parts::Near(prefixes) => libraries_near(&library, prefixes),
        Parts::Needed(prefixes) => needed(&library, prefixes),
    };
    parts.iter().flat_map(find).collect()
}

pub(crate) fn refuse_settings(table: &Table) -> Result<(), Bypass> {
    (table.always_rebuilds)().map_or(Ok(()), |name| Err(Reason::AlwaysRebuilds.because(name)))
}

fn stamp(path: &Path) -> Option<Stamp> {
    fs::metadata(path).ok().map(|found| Stamp::of(&found).without_change_time())
}

fn located(place: Place, library: &Path) -> PathBuf {
    match place {
        Place::BesideLibrary(name) => {
            library.canonicalize().unwrap_or_default().with_file_name(name)
        }
        Place::Path(path) => path.into(),
    }
}

fn section(library: &Path, name: &str) -> Option<Vec<u8>> {
    let data = ReadCache::new(File::open(library).ok()?);
    Some(object::File::parse(&data).ok()?.section_by_name(name)?.data().ok()?.to_vec())
}

/// The loaded libraries with one of `prefixes` that `library` names as its own.
fn needed(library: &Path, prefixes: &[&str]) -> Vec<PathBuf> {
    let names = section(library, ".dynstr").unwrap_or_default();
    let is_needed = |path: &PathBuf| {
        let name = path.file_name().unwrap_or_default().as_encoded_bytes();
        is_named(path, prefixes) && memchr::memmem::find(&names, name).is_some()
    };
    loaded_libraries().into_iter().filter(is_needed).collect()
}

/// Picks every variable that `library` might read: those whose name ends one of its strings. One
/// that is set later is taken to be among them.
fn named_in(library: &Path) -> impl Fn(&str) -> bool + Send + Sync + 'static {
    let mut foreign: HashSet<String> = HashSet::new();
    if let Some(strings) = section(library, ".rodata") {
        foreign.extend(env::vars_os().filter_map(|(name, _)| name.into_string().ok()));
        foreign.retain(|name| {
            memchr::memmem::find(&strings, format!("{name}\0").as_bytes()).is_none()
        });
    }
    move |name| {
        !foreign.contains(name) && !EVERYDAY.contains(&name) && !name.starts_with("JITCACHE_")
    }
}
