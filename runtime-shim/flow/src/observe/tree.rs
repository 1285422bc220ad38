//! From the log of a tree of processes to what it read and wrote.

use std::{
    collections::{BTreeMap, BTreeSet},
    env,
    ffi::OsStr,
    fs::{self, File},
    io::{self, Read},
    os::unix::ffi::OsStrExt,
    path::{self, Path, PathBuf},
};

use jitcache_drivers::compilers::{
    HARMLESS_VARIABLES, Place,
    commands::{self, Command},
};
use tempfile::{NamedTempFile, TempPath};

use super::{
    log::{self, Action, Record},
    member,
};
use crate::{
    Bypass, Observations, Reason, dependencies::Access, environ::path_of, identity::is_named,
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
}

/// What a command did.
#[non_exhaustive]
pub struct Work {
    pub observations: Observations,
    /// The files that it made, and left behind.
    pub outputs: BTreeSet<PathBuf>,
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
        Self { log: None, seen: Observations::new(), command, given, base }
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

    pub(super) fn read_log(&self) -> Option<Vec<u8>> {
        fs::read(self.log.as_ref()?).ok()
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
        let is_made = |it: &&Record<'_>| {
            it.action == Action::Path(Access::Create)
                || (it.action == Action::Path(Access::Update) && it.mark == 0)
        };
        let made: BTreeSet<_> = records.iter().filter(is_made).map(|it| path_of(it.text)).collect();
        let (mut written, mut done, temporary) =
            (BTreeSet::new(), BTreeSet::new(), env::temp_dir());
        for record in records {
            let path = path_of(record.text);
            let Some(used) = self.path_or_else(record) else { continue };
            if is_made(&record) {
                written.insert(path);
            } else if made.contains(path) {
                let reads = matches!(used, Access::Read | Access::Update) && record.mark != 0;
                if reads && !written.contains(path) {
                    let rewrites = format!("it rewrites {}", path.display());
                    return Err(Reason::SideEffect.because(rewrites));
                }
            } else if done.insert((record.text, used as u8, record.mark))
                && !(self.given.contains_key(path) || commands::is_harmless(path, &temporary))
                && !(self.command.is_native
                    && ["/proc", "/sys"].iter().any(|it| path.starts_with(it)))
            {
                self.path(path, used, record.mark)?;
            }
        }
        // The loader reads it for each program, out of sight.
        self.seen.variable("LD_LIBRARY_PATH".as_ref());
        let outputs = made.into_iter().filter(|path| path.is_file()).map(Into::into).collect();
        Ok(Work { observations: self.seen, outputs })
    }

    /// How a record uses its path. One that has none is noted here.
    fn path_or_else(&mut self, record: &Record<'_>) -> Option<Access> {
        match record.action {
            Action::Path(used) => return Some(used),
            Action::Become | Action::Spawn => return Some(Access::Read),
            Action::Variable => self.variable(record.text),
            Action::Shell => {
                expanded(record.text).chain([&b"PATH"[..]]).for_each(|name| self.variable(name));
            }
            Action::WorkingFolder => self.seen.knows_folder = true,
            Action::Clock | Action::Start | Action::Opaque => {}
        }
        None
    }

    /// Its value here counts: what a member set for its children follows from the other inputs.
    fn variable(&mut self, name: &[u8]) {
        let all = [
            &HARMLESS_VARIABLES[..],
            &commands::HARMLESS_VARIABLES,
            self.command.table.harmless_variables,
        ];
        if !all.iter().copied().flatten().any(|it| it.as_bytes() == name) {
            self.seen.variable(OsStr::from_bytes(name));
        }
    }

    fn path(&mut self, path: &Path, used: Access, mark: u64) -> Result<(), Bypass> {
        match used {
            Access::Update => {
                return Err(
                    Reason::SideEffect.because(format_args!("it adds to {}", path.display()))
                );
            }
            Access::Link | Access::List if mark != 0 => self.seen.access(path, used),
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
        let is_missing = |it: &&Path| it.file_name().is_some() && log::mark(it) == 0;
        let missing = path.ancestors().take_while(|it| mark == 0 && is_missing(it)).last();
        match used {
            Access::Read => self.seen.file(missing.unwrap_or(path)),
            _ => self.seen.probe(missing.unwrap_or(path)),
        }
        // It may have changed since the member looked.
        (log::mark(path) == mark)
            .then_some(())
            .ok_or_else(|| Reason::FilesChanged.because(path.display()))
    }

    /// The answer would name the base folder. Where no link is on the way, that says the same.
    fn resolve(&mut self, path: &Path) {
        let plain = path::absolute(path)
            .ok()
            .filter(|it| fs::canonicalize(path).is_ok_and(|real| real == *it));
        match self.base.zip(plain).filter(|(base, plain)| plain.starts_with(base)) {
            Some((base, plain)) => {
                let steps = plain.ancestors().take_while(|step| *step != base);
                steps.for_each(|step| self.seen.access(step, Access::Link));
            }
            None => self.seen.access(path, Access::Resolve),
        }
    }
}

/// Refuses a program that cannot be the first member of a tree.
pub fn check_program(program: &Path) -> Result<(), Bypass> {
    let refuse = |what| Err(Reason::Unobserved.because(format!("{what} {}", program.display())));
    match fs::canonicalize(program) {
        Ok(real) if commands::is_cache(&real) => refuse("it runs the cache"),
        Ok(real) if is_script(&real) => refuse("it runs the script"),
        Ok(_) => Ok(()),
        Err(_) => refuse("it cannot run"),
    }
}

fn records_in(log: Option<&[u8]>) -> Result<Vec<Record<'_>>, Bypass> {
    log.and_then(log::records).ok_or_else(|| Reason::Unobserved.because("the log was not written"))
}

/// The names of the variables in a line for the shell.
fn expanded(line: &[u8]) -> impl Iterator<Item = &[u8]> {
    line.split(|&byte| byte == b'$').skip(1).map(|rest| {
        let rest = rest.strip_prefix(b"{").unwrap_or(rest);
        &rest[..rest.iter().take_while(|it| it.is_ascii_alphanumeric() || **it == b'_').count()]
    })
}

/// Refuses a tree with a program that was out of sight, or whose reads are.
fn refuse_unobserved(records: &[Record<'_>], first: u64) -> Result<(), Bypass> {
    let refuse = |what: &str, text: &[u8]| {
        Err(Reason::Unobserved.because(format_args!("{what} {}", path_of(text).display())))
    };
    // What is about to start, by the process that it will be or that will be its parent.
    let (mut becoming, mut spawning) = (BTreeMap::from([(first, &b"the command"[..])]), Vec::new());
    let mut programs = BTreeMap::new();
    for &Record { action, process, mark, text } in records {
        match action {
            Action::Become | Action::Spawn if is_script(path_of(text)) => {
                return refuse("it runs the script", text);
            }
            Action::Become => {
                if let Some(failed) = becoming.insert(process, text) {
                    return refuse("it could not run", failed);
                }
            }
            Action::Spawn => spawning.push((process, text)),
            Action::Shell => spawning.push((process, b"/bin/sh")),
            Action::Start if commands::is_cache(path_of(text)) => {
                return refuse("it runs the cache", text);
            }
            Action::Start => {
                let child =
                    || spawning.iter().position(|it| it.0 == mark).map(|at| spawning.remove(at).1);
                if becoming.remove(&process).or_else(child).is_none() {
                    return refuse("something out of sight started", text);
                }
                programs.insert(process, path_of(text));
            }
            Action::Clock
                if !programs.get(&process).is_some_and(|it| commands::always_tells_time(it)) =>
            {
                return Err(Reason::TimeMacro
                    .because("the compiler told the time, as for __DATE__ or __TIME__"));
            }
            Action::Opaque => return refuse("it uses", text),
            _ => {}
        }
    }
    let mut unseen = becoming.into_values().chain(spawning.into_iter().map(|it| it.1));
    unseen.next().map_or(Ok(()), |program| refuse("the hooks did not reach", program))
}

/// An interpreter takes its variables straight from `environ`.
fn is_script(path: &Path) -> bool {
    let mut start = [0; 2];
    File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok() && start == *b"#!"
}
