//! From the log of a tree of processes to what it read and wrote.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    env,
    ffi::{OsStr, OsString},
    fs,
    io::{self, Write},
    os::unix::ffi::OsStrExt,
    path::{self, Path, PathBuf},
};

use jitcache_drivers::compilers::{
    HARMLESS_VARIABLES, Place,
    commands::{self, Command},
};
use tempfile::{NamedTempFile, TempPath};

pub use super::coverage::check_program;
use super::{
    coverage::refuse_unobserved,
    log::{self, Action, Record},
    member, searches, shell,
};
use crate::{
    Bypass, Observations, Reason,
    dependencies::{Access, folders::Folders},
    environ::{is_on, path_of},
    identity::is_named,
};

/// Names the log of the tree that a process belongs to.
pub const VARIABLE: &str = "JITCACHE_TREE";

/// A command whose processes are all observed.
pub struct Tree<'a> {
    log: Option<TempPath>,
    seen: Observations,
    command: &'static Command,
    /// The files that the key holds, each with its mark.
    given: BTreeMap<&'a Path, u64>,
    base: Option<&'a Path>,
    /// The folders that another caller has elsewhere.
    movable: Vec<&'a Path>,
    /// For each of the log's first records, whether it was noted while the command ran.
    is_noted: Vec<bool>,
    /// Whether nothing is at these paths. Many failed searches pass the same folders.
    is_missing: HashMap<OsString, bool>,
}

/// What a command did.
#[non_exhaustive]
pub struct Work {
    pub observations: Observations,
    /// The files that it made, and left behind.
    pub outputs: BTreeSet<PathBuf>,
    /// The real path of each program that it ran.
    pub programs: Vec<PathBuf>,
    /// The arguments of all those, as the shell has left them.
    pub arguments: BTreeSet<Vec<u8>>,
    /// Set if it wrote preprocessed text, and all of that was seen.
    pub preprocessed: Option<Preprocessed>,
}

/// What the preprocessor has put into a command's code.
pub struct Preprocessed {
    /// The strings that start like an absolute path.
    pub strings: Vec<PathBuf>,
    /// The files that mention `source_location`, or the built-in functions behind it.
    pub locators: Vec<PathBuf>,
    /// The absolute names that those could give.
    pub files: BTreeSet<PathBuf>,
}

/// A command that this process has run as its child, with [`VARIABLE`] set.
pub struct Spawned<'a> {
    pub log: &'a Path,
    pub program: &'a Path,
    pub working_folder: &'a Path,
    /// Folders in which nothing is an input.
    pub ignored: &'a [&'a Path],
}

impl<'a> Tree<'a> {
    /// Make this before the `given` files are read for the key.
    pub fn new(command: &'static Command, given: &'a [PathBuf], base: Option<&'a Path>) -> Self {
        let given = given.iter().map(|path| (&**path, log::mark(path))).collect();
        Self {
            log: None,
            seen: Observations::new(),
            command,
            given,
            base,
            movable: Vec::new(),
            is_noted: Vec::new(),
            is_missing: HashMap::new(),
        }
    }

    #[must_use]
    pub fn with_folders(self, folders: &'a Folders) -> Self {
        Self { movable: folders.movable().map(|it| &*it.path).collect(), ..self }
    }

    pub fn open_log(&mut self) -> io::Result<()> {
        self.log = Some(NamedTempFile::with_prefix("jitcache-tree-")?.into_temp_path());
        Ok(())
    }

    /// In the forked first member: names the log to its children, and returns it for [`Self::join`].
    ///
    /// # Safety
    /// The process has one thread.
    pub unsafe fn enter(self) -> Option<PathBuf> {
        let log = self.log?.keep().ok()?;
        // SAFETY: the caller's promise.
        unsafe { env::set_var(VARIABLE, &log) };
        Some(log)
    }

    /// Has this process observed from now on.
    pub fn join(log: &Path) {
        member::join(log);
    }

    /// Notes the headers so far, so that less is left to do when the command has ended.
    pub fn read_ahead(&mut self) {
        let log = self.read_log();
        let Some(records) = log.as_deref().and_then(log::records) else { return };
        let with = |action| records.iter().filter(move |it| it.action == action);
        let front_ends = HashSet::<_>::from_iter(with(Action::Buffering).map(|it| it.process));
        let made = records.iter().filter(is_made).map(|it| it.text);
        let (made, own) = (HashSet::<_>::from_iter(made), commands::Harmless::new());
        for record in records.iter().skip(self.is_noted.len()) {
            let path = path_of(record.text);
            let is_noted = match record.action {
                Action::Path(access @ (Access::Read | Access::Resolve)) => {
                    front_ends.contains(&record.process)
                        && !made.contains(record.text)
                        && self.may_be_input(path, &own)
                        && self.path(path, access, record.mark).is_ok()
                }
                _ => false,
            };
            if is_noted {
                self.seen.scan(path);
            }
            self.is_noted.push(is_noted);
        }
    }

    fn may_be_input(&self, path: &Path, own: &commands::Harmless) -> bool {
        let is_processor = ["/proc", "/sys"].iter().any(|it| path.starts_with(it));
        !(self.given.contains_key(path)
            || own.has(path)
            || (self.command.is_native && is_processor))
    }

    pub(super) fn read_log(&self) -> Option<Vec<u8>> {
        fs::read(self.log.as_ref()?).ok()
    }

    /// Writes what the steps within it had to say under `JITCACHE_LOG`.
    pub fn print_log_lines(&self) {
        let log = is_on("JITCACHE_LOG").then(|| self.read_log()).flatten();
        let records = log.as_deref().and_then(log::records).into_iter().flatten();
        records
            .filter(|it| it.action == Action::LogLine)
            .for_each(|it| _ = io::stderr().write_all(it.text));
    }

    /// Call this when the first member, `process`, and all others have ended.
    pub fn finish(self, process: u32) -> Result<Work, Bypass> {
        let log = self.read_log();
        let records = records_in(log.as_deref())?;
        refuse_unobserved(&records, process.into())?;
        self.interpret(&records)
    }

    /// Adds what a child has read to `seen`.
    pub fn add_spawned(
        self,
        child: &Spawned<'_>,
        seen: Observations,
    ) -> Result<Observations, Bypass> {
        let unreached = || {
            Reason::Unobserved
                .because(format!("the hooks did not reach {}", child.program.display()))
        };
        let log = fs::read(child.log).ok();
        let records = records_in(log.as_deref())?;
        // A static program writes no record, though its children do.
        let real = fs::canonicalize(child.program).ok();
        let first = records.first().filter(|it| Some(path_of(it.text)) == real.as_deref());
        refuse_unobserved(&records, first.ok_or_else(unreached)?.process)?;
        let is_here = env::current_dir().is_ok_and(|it| it == child.working_folder);
        let paths = Vec::from_iter(records.iter().map(|record| {
            let is_path = matches!(record.action, Action::Path(_) | Action::Become | Action::Spawn);
            let folder = if is_here { Path::new("") } else { child.working_folder };
            is_path.then(|| folder.join(path_of(record.text)))
        }));
        let is_ignored = |path: &Path| {
            child.ignored.iter().any(|it| path.starts_with(it)) && path.iter().all(|it| it != "..")
        };
        let inputs = records.into_iter().zip(&paths).filter_map(|(record, path)| match path {
            Some(path) if is_ignored(path) => None,
            Some(path) => Some(Record { text: path.as_os_str().as_bytes(), ..record }),
            None => Some(record),
        });
        let mut work = Self { seen, ..self }.interpret(&Vec::from_iter(inputs))?;
        // The child found its parts from the name that it was started by.
        work.observations.file(child.program);
        match work.outputs.first() {
            Some(it) => Err(Reason::SideEffect.because(format_args!("it writes {}", it.display()))),
            None => Ok(work.observations),
        }
    }

    fn interpret(mut self, records: &[Record<'_>]) -> Result<Work, Bypass> {
        if let Some((path, _)) = self.given.iter().find(|it| log::mark(it.0) != *it.1) {
            return Err(Reason::FilesChanged.because(path.display()));
        }
        let made: BTreeSet<_> = records.iter().filter(is_made).map(|it| path_of(it.text)).collect();
        let mut written = BTreeSet::new();
        let (mut done, mut arguments) = (HashSet::new(), BTreeSet::new());
        let tried = searches::of_programs(records, &mut self.seen);
        searches::of_libraries(records, &mut self.seen);
        let own = commands::Harmless::new();
        let named = ["PWD", "OLDPWD"].map(|name| env::var_os(name).map(PathBuf::from));
        // Shells and LLVM look whether these variables are true.
        let mut check_folder = BTreeSet::new();
        for (index, record) in records.iter().enumerate() {
            let path = path_of(record.text);
            let access = match record.action {
                Action::Path(access) => access,
                Action::Become | Action::Spawn => Access::Read,
                Action::Variable => {
                    check_folder.extend((record.text == b"PWD").then_some((record.process, false)));
                    self.variable(record.text);
                    continue;
                }
                Action::Arguments => {
                    let words = Vec::from_iter(record.text.split(|&byte| byte == 0));
                    match shell::line_in(&words) {
                        Some(line) => {
                            check_folder.insert((record.process, true));
                            shell::observe(line, &mut self.seen)?;
                        }
                        None => arguments.extend(words.into_iter().map(Vec::from)),
                    }
                    continue;
                }
                Action::WorkingFolder => {
                    self.seen.knows_folder = true;
                    continue;
                }
                _ => continue,
            };
            let is_shell = check_folder.contains(&(record.process, true));
            let is_check = access == Access::Probe
                && named
                    .iter()
                    .flatten()
                    .any(|it| it == path || (is_shell && it.starts_with(path)))
                && (is_shell || check_folder.remove(&(record.process, false)));
            if is_made(&record) {
                written.insert(path);
            } else if made.contains(path) {
                let reads = matches!(access, Access::Read | Access::Update) && record.mark != 0;
                if reads && !written.contains(path) {
                    let rewrites = format!("it rewrites {}", path.display());
                    return Err(Reason::SideEffect.because(rewrites));
                }
            } else if !(is_check || (is_shell && path == Path::new("/dev/tty")))
                && done.insert((record.text, access as u8, record.mark))
                && !(access == Access::Probe && record.mark == 0 && tried.contains(path))
                && self.is_noted.get(index) != Some(&true)
                && self.may_be_input(path, &own)
            {
                self.path(path, access, record.mark)?;
            }
        }
        let paths = |action| {
            let all =
                records.iter().filter(|it| it.action == action).map(|it| path_of(it.text).into());
            Vec::<PathBuf>::from_iter(BTreeSet::from_iter(all))
        };
        let files = records.iter().filter(|it| it.action == Action::Files);
        let files = files.flat_map(|it| it.text.split(|&byte| byte == b'\n'));
        let scanned = paths(Action::Preprocessed);
        let mut texts = made.iter().filter(|it| it.extension() == Some("ii".as_ref())).peekable();
        let is_seen =
            texts.peek().is_some() && texts.all(|text| scanned.iter().any(|it| it == text));
        Ok(Work {
            observations: self.seen,
            outputs: made.into_iter().filter(|path| path.is_file()).map(Into::into).collect(),
            programs: paths(Action::Start),
            arguments,
            preprocessed: is_seen.then(|| Preprocessed {
                strings: paths(Action::String),
                locators: paths(Action::Locator),
                files: files.map(|it| path_of(it).into()).collect(),
            }),
        })
    }

    /// Its value here counts: what a member set for its children follows from the other inputs.
    fn variable(&mut self, name: &[u8]) {
        let all = [
            &HARMLESS_VARIABLES[..],
            &commands::HARMLESS_VARIABLES,
            self.command.table.harmless_variables,
            self.command.extended_variables,
        ];
        if !all.iter().copied().flatten().any(|it| it.as_bytes() == name) {
            self.seen.variable(OsStr::from_bytes(name));
        }
    }

    fn path(&mut self, path: &Path, access: Access, mark: u64) -> Result<(), Bypass> {
        match access {
            Access::Update => {
                return Err(
                    Reason::SideEffect.because(format_args!("it adds to {}", path.display()))
                );
            }
            Access::Link | Access::List if mark != 0 => self.seen.access(path, access),
            Access::Resolve if mark != 0 => self.resolve(path),
            Access::Read if is_named(path, self.command.table.libraries) => {
                for (_, place) in self.command.table.files {
                    self.seen.file(&match place {
                        Place::BesideLibrary(name) => path.with_file_name(name),
                        Place::Path(path) => path.into(),
                    });
                }
            }
            _ => {}
        }
        // One missing folder stands for all that was looked for in it.
        let mut is_missing = |it: &Path| {
            let known = self.is_missing.entry(it.into());
            *known.or_insert_with(|| it.file_name().is_some() && log::mark(it) == 0)
        };
        let given = self.movable.iter().filter(|given| mark == 0 && path.starts_with(given));
        let top = given.map(|it| it.components().count()).max().unwrap_or(0);
        let inside = path.components().count() + 1 - top;
        let missing =
            path.ancestors().take(inside).take_while(|it| mark == 0 && is_missing(it)).last();
        match access {
            Access::Read => self.seen.file(missing.unwrap_or(path)),
            Access::Resolve if mark != 0 => {}
            _ => self.seen.probe(missing.unwrap_or(path)),
        }
        // It may have changed since the member looked.
        (log::mark(path) == mark)
            .then_some(())
            .ok_or_else(|| Reason::FilesChanged.because(path.display()))
    }

    /// The answer would name the base folder. Where no link is on the way, that says the same.
    fn resolve(&mut self, path: &Path) {
        let plain = self
            .base
            .and_then(|_| path::absolute(path).ok())
            .filter(|it| fs::canonicalize(path).is_ok_and(|real| real == *it));
        match self.base.zip(plain).filter(|(base, plain)| plain.starts_with(base)) {
            Some((base, plain)) => {
                let steps = plain.ancestors().take_while(|step| *step != base);
                steps.for_each(|step| self.seen.access(step, Access::Link));
            }
            None => self.seen.resolve(path),
        }
    }
}

fn is_made(record: &&Record<'_>) -> bool {
    record.action == Action::Path(Access::Create)
        || (record.action == Action::Path(Access::Update) && record.mark == 0)
}

fn records_in(log: Option<&[u8]>) -> Result<Vec<Record<'_>>, Bypass> {
    log.and_then(log::records).ok_or_else(|| Reason::Unobserved.because("the log was not written"))
}
