//! Compilers that run as programs, such as nvcc. The stub calls this before their `main`.
//!
//! On a hit the process writes the outputs and exits. On a miss it forks: the child goes on into
//! `main` as the first member of an observed tree, and the parent stores what that made.

mod child;
mod judge;
mod key;
mod line;
mod module_id;
mod outputs;
mod result;
mod ties;

use std::{
    ffi::{c_char, c_int},
    path::PathBuf,
};

use jitcache_drivers::{
    compilers::commands::Command,
    ffi::{string, strings},
};
use jitcache_flow::{
    Cache, Lookup, Reason, Request, Ticket,
    observe::{Outer, tree::Tree},
};

use self::{child::Child, line::Line};
use crate::{copies, guard::protect, kit::path_of};

#[used]
#[unsafe(link_section = ".init_array")]
static WITHOUT_STUB: unsafe extern "C" fn(c_int, *const *const c_char) = {
    /// Does the stub's work where the shim itself is preloaded, as in a container.
    unsafe extern "C" fn start_if_preloaded(count: c_int, arguments: *const *const c_char) {
        if protect(copies::is_preloaded_alone, || false) {
            // SAFETY: glibc passes `main`'s arguments, and a preloaded library starts before any thread.
            unsafe { start(libc::getauxval(libc::AT_EXECFN) as _, count, arguments) }
        }
    }
    start_if_preloaded
};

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
        serve(cache, &Line::new(command, program, arguments)?, outer)
    };
    let run = || {
        let outer = Outer::of_this_process();
        let own = try_to_serve(outer.as_ref());
        let log = own.or_else(|| outer.inspect(Outer::record_input).map(Outer::into_log));
        log.inspect(|log| Tree::join(log));
    };
    protect(run, || ());
}

/// Returns if the compiler is to run in this process, with the log of the tree that it starts.
fn serve(cache: &Cache, line: &Line, outer: Option<&Outer>) -> Option<PathBuf> {
    // Made first, so that a given file which changes from now on is noticed.
    let tree = Tree::new(line.command, &line.given, None).with_folders(&line.folders);
    let mut request = Request::command(line.command.backend, line.folders.clone());
    let source = line.sources.first().and_then(|it| it.file_name()).unwrap_or_default();
    request.name = source.display().to_string();
    let mut lookup = cache.look_up(request, || key::describe(line));
    let ticket = loop {
        match lookup {
            Lookup::Ticket(ticket) => break ticket,
            Lookup::Hit(hit) => match result::restore(hit.artifact(), line) {
                Some(Ok(made)) => {
                    let receipt = hit.accept();
                    outer.inspect(|outer| {
                        outer.record_hit(receipt.dependencies(), &line.folders, &line.given, &made)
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

/// Returns in the child, or if there is none.
fn build(
    mut ticket: Ticket<'_>,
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
    // The compiler runs, so not even a panic may lead into `main`.
    protect(|| ticket.start_renewing(), || ());
    protect(|| outer.inspect(|outer| outer.record_input()), || None);
    let (status, streams) = child.supervise(|| protect(|| tree.read_ahead(), || ()));
    let store = || {
        outer.map_or_else(|| tree.print_log_lines(), |outer| outer.record_run(&tree));
        match status.success() {
            true => result::store(ticket, tree.finish(process), line, streams),
            false => ticket.fail(),
        }
    };
    protect(store, || ());
    child::imitate(status)
}
