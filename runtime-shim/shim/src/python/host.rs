//! A host compiler that a framework has run as an observed tree of processes.

use std::ffi::{c_char, c_int};

use jitcache_drivers::compilers::commands::FRAMEWORK_HOST;
use jitcache_flow::observe::tree::{Spawned, Tree};
use serde::Deserialize;

use super::request::{PathBytes, parse};
use crate::embedding::{change, jitcache_ticket};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Ran {
    /// The file that `JITCACHE_TREE` named.
    log: PathBytes,
    program: PathBytes,
    working_folder: PathBytes,
    /// Folders in which nothing is an input.
    ignored: Vec<PathBytes>,
    /// The lookup's folder, and whether the result may hold its path.
    folder: PathBytes,
    names_folder: bool,
}

/// Adds what a command read to the inputs of the ticket's entry.
pub(super) unsafe extern "C" fn ticket_saw_command(
    ticket: *mut jitcache_ticket,
    json: *const c_char,
) -> c_int {
    // SAFETY: the caller's arguments.
    unsafe {
        change(ticket, |ticket| {
            let ran: Ran = parse(json)?;
            let ignored = Vec::from_iter(ran.ignored.iter().map(PathBytes::path));
            let spawned = Spawned {
                log: ran.log.path(),
                program: ran.program.path(),
                working_folder: ran.working_folder.path(),
                ignored: &ignored,
            };
            let folder = ran.folder.path();
            ticket.observe((folder.into(), ran.names_folder), |seen| {
                Tree::new(&FRAMEWORK_HOST, &[], Some(folder)).add_spawned(&spawned, seen)
            });
            Ok(())
        })
    }
}
