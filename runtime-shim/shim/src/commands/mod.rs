//! Compilers that run as programs, such as nvcc. The stub calls this before their `main`.
//!
//! On a hit the process writes the outputs and exits. On a miss it forks: the child goes on into
//! `main` as the first member of an observed tree, and the parent stores what that made.

mod child;
mod judge;
mod line;
mod result;

use std::{
    env,
    ffi::{c_char, c_int},
    fs,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use jitcache_drivers::{
    compilers::commands::{Command, is_cache},
    ffi::{string, strings},
};
use jitcache_flow::{
    Bypass, Cache, Description, Environment, Lookup, Reason, Ticket,
    identity::{add_libraries, cpu_features},
    observe::{Outer, tree::Tree},
};

use self::{child::Child, line::Line};
use crate::{guard::protect, kit::path_of};

/// Returns if the program is to go on into its `main`.
///
/// # Safety
/// These are the path that was executed, and `main`'s arguments. The process has one thread.
pub unsafe extern "C" fn start(
    program: *const c_char,
    count: c_int,
    arguments: *const *const c_char,
) {
    // SAFETY: the caller's promise.
    let (program, arguments) = unsafe { (string(program), strings(arguments, count)) };
    let try_to_serve = |outer: Option<&Outer>| {
        let arguments = Vec::from_iter(arguments?.iter().skip(1).map(|it| it.to_bytes().to_vec()));
        let program = path_of(program?.to_bytes());
        let command =
            Command::of(program, &arguments).filter(|it| outer.is_none() || it.is_step())?;
        let cache = Some(Cache::global()).filter(|cache| cache.is_enabled())?;
        serve(program, &Line::new(command, arguments, cache.base_directory())?, outer)
    };
    let run = || {
        let outer = Outer::of_this_process();
        try_to_serve(outer.as_ref()).or(outer.map(Outer::into_log)).inspect(|log| Tree::join(log));
    };
    protect(run, || ());
}

/// Returns if the compiler is to run in this process, with the log of the tree that it starts.
fn serve(program: &Path, line: &Line, outer: Option<&Outer>) -> Option<PathBuf> {
    // Made first, so that a given file which changes from now on is noticed.
    let tree = Tree::new(line.command, &line.given, line.base.as_deref());
    let mut lookup =
        Cache::global().look_up_command(line.command.backend, line.base.as_deref(), || {
            describe(program, line)
        });
    let ticket = loop {
        match lookup {
            Lookup::Ticket(ticket) => break ticket,
            Lookup::Hit(hit) => match result::restore(hit.artifact(), line) {
                Some(Ok(made)) => {
                    let receipt = hit.accept();
                    outer.inspect(|outer| {
                        outer.record_hit(receipt.dependencies(), &line.given, &made)
                    });
                    child::exit(0);
                }
                // The compiler will say what is wrong with the place for its output.
                Some(Err(_)) => return None,
                None => lookup = hit.refuse(),
            },
        }
    };
    ticket.wants_artifact().then(|| build(ticket, tree, line, outer))?
}

fn describe(program: &Path, line: &Line) -> Result<Description, Bypass> {
    if let Some(cache) = env::current_exe().ok().filter(|file| is_cache(file)) {
        return Err(Reason::Unobserved.because(format_args!("it is the cache {}", cache.display())));
    }
    if line.options.iter().any(|it| it == b"-") {
        return Err(Reason::HiddenInput.because("the command may use a standard stream as a file"));
    }
    let mut words = line.options.iter().flat_map(|it| it.split(|byte| b"=, ".contains(byte)));
    if words.any(|word| word == b"native") {
        return Err(Reason::HiddenInput.because("this machine's processor or GPU decides"));
    }
    let mut key = Description::default();
    if let Some(listed) = line.command.table.variables {
        key.environment = Environment::new(listed).facts()?;
    }
    if line.command.is_native {
        key.device.text("features", cpu_features());
    }
    // A compiler finds its parts from the path that it was started by.
    key.compiler.text("program", line.hide(program.as_os_str().as_bytes()));
    add_libraries(&mut key.compiler, "file", [program.to_owned()])?;
    key.inputs.text("source", line.hide(line.source.as_os_str().as_bytes()));
    for path in &line.given {
        // Reading a pipe would take its bytes from the compiler.
        if !path.is_file() {
            return Err(
                Reason::FilesUnknown.because(format_args!("{} is no regular file", path.display()))
            );
        }
        let content = fs::read(path).map_err(|error| Reason::FilesUnknown.because(error))?;
        key.inputs.content("given", line.keyed_content(content));
    }
    key.inputs.text("outputs", line.outputs.len().to_string());
    line.keyed().for_each(|it| _ = key.compile_options.options(it));
    if !line.command.is_step() {
        // nvcc hashes its source's full path into the names of symbols.
        let folder = env::current_dir().map_err(|error| Reason::FilesUnknown.because(error))?;
        match line.base.as_ref().and_then(|base| folder.strip_prefix(base).ok()) {
            Some(rest) => {
                _ = key.environment.text("folder in the base", rest.as_os_str().as_bytes())
            }
            None => _ = key.name_working_folder()?,
        }
    }
    key.environment.text("streams", if child::has_one_stream() { "one" } else { "two" });
    Ok(key)
}

/// Returns in the child, or if there is none.
fn build(
    ticket: Ticket<'_>,
    mut tree: Tree<'_>,
    line: &Line,
    outer: Option<&Outer>,
) -> Option<PathBuf> {
    let child = match tree.open_log().and_then(|()| Child::fork()) {
        Ok(Some(child)) => child,
        // SAFETY: a forked child has one thread.
        Ok(None) => return unsafe { tree.enter() },
        Err(error) => {
            ticket.bypass(Reason::Unobserved.because(error));
            return None;
        }
    };
    let process = child.id();
    let (status, streams) = child.supervise();
    // The compiler has run, so not even a panic may lead into `main`.
    let store = || {
        outer.inspect(|outer| outer.record_run(&tree));
        match status.success() {
            true => result::store(ticket, tree.finish(process), line, streams),
            false => ticket.fail(),
        }
    };
    protect(store, || ());
    child::imitate(status)
}
