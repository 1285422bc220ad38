//! What a table holds, and the one that the others start from.

use std::path::PathBuf;

#[derive(Clone, Copy)]
pub struct Table {
    pub name: &'static str,
    /// The starts of the names of the library that implements the API.
    pub libraries: &'static [&'static str],
    /// The further files that make its identity.
    pub parts: &'static [Parts],
    /// Picks the variables that go into the key. `None` takes those that the library names.
    pub variables: Option<fn(&str) -> bool>,
    /// A variable that makes it read every variable that the library names, and these files.
    pub debug_keys: Option<DebugKeys>,
    /// Configuration files, each with its label in the key.
    pub files: &'static [(&'static str, Place)],
    /// The setting, if any, under which it loads no binary.
    pub always_rebuilds: fn() -> Option<&'static str>,

    /// Variables that it reads, and that reach no code.
    pub harmless_variables: &'static [&'static str],
    /// Paths that it looks at, and that reach no code. A final `#` stands for a number.
    pub harmless_paths: &'static [&'static str],
    /// The starts of the names of libraries that it starts, and that compile nothing.
    pub bystanders: &'static [&'static str],
    /// The programs that it runs on files of its own making.
    pub programs: &'static [Parts],
    pub own_cache: Option<OwnCache>,
    /// Any of these proves that its preprocessor ran within our sight.
    pub preprocessor: &'static [Sign],
    pub clock: Clock,
    pub relative_paths: RelativePaths,
    /// Where it searches for headers unasked, after the working folder, which every search reaches.
    pub search_folders: &'static [&'static str],
    /// Whether it has threads that read files for other ends than a build.
    pub has_busy_threads: bool,
}

/// Files, by the starts of their names.
#[derive(Clone, Copy)]
pub enum Parts {
    /// In a folder that is relative to the library's.
    In(&'static str, &'static [&'static str]),
    /// Wherever the dynamic loader might find them.
    Near(&'static [&'static str]),
    /// Loaded, and named by the library as its own.
    Needed(&'static [&'static str]),
}

#[derive(Clone, Copy)]
pub enum Place {
    BesideLibrary(&'static str),
    Path(&'static str),
}

#[derive(Clone, Copy)]
pub struct DebugKeys {
    pub switch: &'static str,
    pub files: &'static [&'static str],
    /// The starts of the names that are no debug keys.
    pub except: &'static [&'static str],
}

#[derive(Clone, Copy)]
pub struct OwnCache {
    /// Where it may be. The first is the one in use.
    pub folders: fn() -> Vec<PathBuf>,
    /// What a name in that folder is, if it is the cache's at all.
    pub classify: fn(&str) -> Option<Cached>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cached {
    /// An index or a folder, which holds no code.
    Bookkeeping,
    /// A result. A build that reads one was answered by the cache.
    Result,
    /// A result that the compiler makes again if it is told that there is none.
    Dispensable,
}

#[derive(Clone, Copy)]
pub enum Sign {
    /// It looks for a path whose last step is this.
    Path(&'static str),
    Variable(&'static str),
}

/// What becomes of a relative path on its way to the system.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum RelativePaths {
    Kept,
    /// It may get the working folder in front. The compiler has no other business there.
    MayBecomeAbsolute,
    Unknown,
}

/// How to tell that a build used `__DATE__` or its like.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Clock {
    /// It formats a time only then.
    Observed,
    /// It always formats one, so only the text can tell.
    Scanned,
    /// Either counts.
    Unknown,
}

/// A driver that has no table. It most likely has Clang inside.
pub static UNKNOWN: Table = BASE;

pub(super) const BASE: Table = Table {
    name: "the driver",
    libraries: &[],
    parts: &[Parts::Needed(&["libLLVM", "libclang", "libSPIRV"])],
    variables: None,
    debug_keys: None,
    files: &[],
    always_rebuilds: || None,
    harmless_variables: &[],
    harmless_paths: CLANG_PATHS,
    bystanders: &[],
    programs: &[],
    own_cache: None,
    // Clang sets up its search for headers there, whether or not it goes on to need one.
    preprocessor: &[Sign::Path("."), Sign::Path("include")],
    clock: Clock::Unknown,
    relative_paths: RelativePaths::Unknown,
    search_folders: &[],
    has_busy_threads: false,
};

/// Clang asks for the name of each file that it has opened, and makes up names for its own.
pub(super) const CLANG_PATHS: &[&str] = &["/proc/self/fd", "/proc/self/fd/#", "/dev/urandom"];

/// What is harmless in any library: LLVM's way to keep code linked, the C++ library's memory pool,
/// and the folder for files that the build makes itself.
pub const HARMLESS_VARIABLES: [&str; 6] =
    ["bar", "GLIBCXX_TUNABLES", "TMPDIR", "TMP", "TEMP", "TEMPDIR"];
