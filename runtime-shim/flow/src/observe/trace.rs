//! From what a compiler is seen to do, and its table, to a build's observations.

use std::{
    collections::BTreeSet,
    env,
    ffi::{OsStr, OsString},
    fs, mem,
    ops::Range,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use jitcache_drivers::compilers::{Cached, Clock, HARMLESS_VARIABLES, Sign, Table, UNKNOWN};

use super::event::Event;
use crate::{
    Compiler, Reason,
    dependencies::{Access, Found, Observations, Sources},
    environ::bytes_of,
    identity::{is_named, loaded},
};

pub(crate) struct Trace {
    compiler: Option<Compiler>,
    table: &'static Table,
    seen: Observations,
    is_of_text: bool,
    /// Whether the preprocessor was seen at work. A cache of the driver's own, or a compiler that
    /// our hooks do not reach, leaves an empty list that proves nothing.
    is_proven: bool,
    own_cache: Vec<PathBuf>,
    /// What the backend vouches for: folders, and paths that count only if they are opened.
    ignored: Vec<PathBuf>,
    idle: Vec<OsString>,
    /// What the build made itself.
    made: BTreeSet<PathBuf>,
    /// Whether the last event was of `PWD`, which LLVM then compares with ".".
    is_checking_pwd: bool,
    /// The code that calls have come from, and whether it is a bystander's.
    callers: Vec<(Range<usize>, bool)>,
}

impl Trace {
    /// `None` for a build that has neither a compiler nor sources: its description holds it all.
    pub(crate) fn new(compiler: Option<Compiler>, sources: Option<Sources<'_>>) -> Option<Self> {
        let is_of_text = sources.is_some();
        let sources = sources.or_else(|| compiler.as_ref().map(|_| Sources::default()))?;
        let table = compiler.as_ref().map_or(&UNKNOWN, Compiler::table);
        // NVRTC asks about the source's name and its folder, and compiles the same either way.
        let names = sources.roots.iter().filter_map(|root| root.source);
        Some(Self {
            is_proven: !is_of_text || compiler.is_none(),
            compiler,
            table,
            seen: Observations::new(),
            is_of_text,
            own_cache: table.own_cache.map(|cache| (cache.folders)()).unwrap_or_default(),
            idle: names.flat_map(|name| name.ancestors().take(2)).map(Into::into).collect(),
            ignored: sources.ignored,
            made: BTreeSet::new(),
            is_checking_pwd: false,
            callers: Vec::new(),
        })
    }

    fn is_bystander(&mut self, caller: usize) -> bool {
        let known =
            |all: &[(Range<usize>, bool)]| Some(all.iter().find(|it| it.0.contains(&caller))?.1);
        if !self.table.bystanders.is_empty() && known(&self.callers).is_none() {
            self.callers.clear();
            let names = self.table.bystanders;
            loaded::each(|it| self.callers.push((it.range(), is_named(it.path(), names))));
        }
        known(&self.callers).unwrap_or(false)
    }

    fn variable(&mut self, name: &OsStr) {
        let text = name.to_str().unwrap_or_default();
        let signs = self.table.preprocessor.iter();
        self.is_proven |=
            signs.into_iter().any(|it| matches!(it, Sign::Variable(it) if *it == text));
        // Where `PWD` counts, it does so as the name of the working folder.
        self.is_checking_pwd = text == "PWD";
        self.seen.knows_folder |= self.is_checking_pwd;
        let is_known = self.is_checking_pwd
            || self.table.variables.is_some_and(|is_in_key| is_in_key(text))
            || HARMLESS_VARIABLES.iter().chain(self.table.harmless_variables).any(|it| *it == text);
        if !is_known {
            self.seen.variable(name);
            self.compiler.iter().for_each(|compiler| compiler.variables().remember(name));
        }
    }

    /// Returns whether to hide the path.
    fn own_cache(&mut self, path: &Path, used: Access) -> Option<bool> {
        let classify = self.table.own_cache?.classify;
        let mut inside =
            self.own_cache.iter().filter_map(|it| path.strip_prefix(it).ok()?.to_str());
        Some(match (inside.find_map(classify)?, used) {
            (Cached::Dispensable, Access::Probe | Access::Read) => true,
            (Cached::Result, Access::Read) if path.is_file() => {
                self.seen.refuse(Reason::VendorCache.because(path.display()));
                false
            }
            _ => false,
        })
    }

    /// Returns whether to hide the path.
    fn path(&mut self, path: &Path, used: Access, is_bystander: bool) -> bool {
        let is_pwd =
            mem::take(&mut self.is_checking_pwd) && env::var_os("PWD").is_some_and(|it| it == path);
        if path.ancestors().any(|it| self.made.contains(it) && stays_in(it, path)) {
            return false;
        }
        if used == Access::Create || (used == Access::Update && !path.exists()) {
            if matches!(self.seen.paths.get(path.as_os_str()), Some(Found::Absent)) {
                self.seen.paths.remove(path.as_os_str());
            }
            self.made.insert(path.into());
            return false;
        }
        if let Some(is_hidden) = self.own_cache(path, used) {
            return is_hidden;
        }
        if is_bystander || is_pwd {
            return false;
        }
        let last = bytes_of(path).rsplit(|&byte| byte == b'/').next().unwrap_or_default();
        let mut signs = self.table.preprocessor.iter();
        self.is_proven |= signs.any(|it| matches!(it, Sign::Path(it) if it.as_bytes() == last));
        let is_idle = used == Access::Probe && self.idle.iter().any(|it| it == path.as_os_str());
        if is_idle || self.is_harmless(path) {
            return false;
        }
        self.seen.access(path, used);
        false
    }

    fn is_harmless(&self, path: &Path) -> bool {
        let text = path.to_str().unwrap_or_default();
        let is_it = |name: &&str| match name.strip_suffix('#') {
            Some(start) => text.strip_prefix(start).is_some_and(|it| it.parse::<u32>().is_ok()),
            None => text == *name,
        };
        text == "/dev/null"
            || self.table.harmless_paths.iter().any(is_it)
            || self.ignored.iter().any(|it| path.starts_with(it) && !has_parent_step(path))
            || self.compiler.as_ref().is_some_and(|compiler| compiler.is_in_key(path))
    }

    /// Calls from there count on any thread.
    pub(super) fn compilers_code(&self) -> Range<usize> {
        let mut code = 0..0;
        if let Some(compiler) = self.compiler.as_ref().filter(|it| !it.table().has_busy_threads) {
            loaded::each(|it| _ = (it.path() == compiler.library()).then(|| code = it.range()));
        }
        code
    }

    /// `caller` is where the call comes from. Returns whether to tell the build that the path does
    /// not exist.
    pub(super) fn record(&mut self, event: Event<'_>, caller: usize) -> bool {
        let is_bystander = self.is_bystander(caller);
        match event {
            Event::Path(folder, path, used) if folder == libc::AT_FDCWD || path.is_absolute() => {
                return self.path(path, used, is_bystander);
            }
            _ if is_bystander => {}
            Event::Path(folder, path, used) => {
                match fs::read_link(format!("/proc/self/fd/{folder}")) {
                    Ok(folder) => {
                        // The descriptor may have come from a relative path.
                        self.seen.knows_folder = true;
                        return self.path(&folder.join(path), used, false);
                    }
                    Err(error) => self.seen.unknown(path, error),
                }
            }
            Event::Variable(name) => self.variable(OsStr::from_bytes(name)),
            Event::Clock if self.is_of_text && self.table.clock != Clock::Scanned => {
                self.seen.clock()
            }
            Event::Clock => {}
            Event::WorkingFolder => self.seen.knows_folder = true,
            Event::Program => self.program(),
            Event::Opaque(function) => {
                self.seen.refuse(
                    Reason::Unobserved.because(format_args!("the compiler calls {function}")),
                );
            }
        }
        false
    }

    /// A known program counts by its content. What it reads is out of sight.
    fn program(&mut self) {
        let programs = self.compiler.as_ref().map(|it| it.find(self.table.programs));
        if self.is_of_text || self.table.programs.is_empty() {
            self.seen.refuse(Reason::Unobserved.because("the compiler starts another program"));
        }
        programs.iter().flatten().for_each(|program| self.seen.access(program, Access::Read));
    }

    pub(super) fn finish(mut self) -> Observations {
        if !self.is_proven {
            let cause = format_args!("the preprocessor of {} was not seen to run", self.table.name);
            self.seen.refuse(Reason::Unobserved.because(cause));
        }
        if let Some(compiler) = &self.compiler {
            self.seen.variables.extend(compiler.variables().all());
            compiler.refuse_if_replaced().unwrap_or_else(|bypass| self.seen.refuse(bypass));
        }
        self.seen
    }
}

fn has_parent_step(path: &Path) -> bool {
    path.iter().any(|step| step == "..")
}

/// Whether `path`, which starts with `folder`, never climbs out of it.
fn stays_in(folder: &Path, path: &Path) -> bool {
    let mut steps = path.iter().skip(folder.iter().count());
    let depth = |depth: usize, step: &OsStr| {
        if step == ".." { depth.checked_sub(1) } else { Some(depth + 1) }
    };
    steps.try_fold(0, depth).is_some()
}
