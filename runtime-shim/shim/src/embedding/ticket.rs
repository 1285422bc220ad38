//! The second of the C API's two steps.

use std::{
    collections::BTreeSet,
    ffi::{c_char, c_int},
    mem,
    path::PathBuf,
    time::Duration,
};

use jitcache_flow::{
    Artifact, Bypass, Observations, Reason, Ticket, Verdict, parts, process::Lock,
};

use super::{
    abi::{Failure, jitcache_bytes, status},
    description::{array, path, text, word},
};
use crate::guard::protect;

/// Leave to build. Others who want the same result wait until jitcache_ticket_store, _bypass, _fail
/// or _free ends it. One thread at a time may use it, and any may end it. It is void in a forked
/// child.
pub struct jitcache_ticket {
    pub(crate) ticket: Option<Ticket<'static>>,
    artifact: Artifact,
    /// The parts that an audit compares.
    stable: Vec<String>,
    observations: Observations,
    /// For a command: its lookup's folder, and whether the result may hold that path.
    folder: Option<(PathBuf, bool)>,
    /// Why the result is not whole.
    spoiled: Option<Bypass>,
}

impl jitcache_ticket {
    pub(crate) fn new(ticket: Option<Ticket<'static>>) -> *mut Self {
        // An entry needs a binary, and a caller's parts may all be empty.
        let (artifact, observations) = (Artifact::new("parts"), Observations::default());
        let (stable, folder, spoiled) = (vec![], None, None);
        Box::into_raw(Self { ticket, artifact, stable, observations, folder, spoiled }.into())
    }

    /// Lets `add` extend the observations of a command.
    pub(crate) fn observe(
        &mut self,
        folder: (PathBuf, bool),
        add: impl FnOnce(Observations) -> Result<Observations, Bypass>,
    ) {
        self.folder = Some(folder);
        match add(mem::take(&mut self.observations)) {
            Ok(observations) => self.observations = observations,
            Err(bypass) => _ = self.spoiled.get_or_insert(bypass),
        }
    }

    fn add(&mut self, name: String, content: Vec<u8>, is_stable: bool) {
        self.stable.extend(is_stable.then(|| name.clone()));
        self.artifact.set(name, content);
    }

    fn store(self) {
        let Self { ticket: Some(ticket), artifact, stable, observations, folder, spoiled } = self
        else {
            return;
        };
        let judge = |cached: &Artifact, fresh: &Artifact| {
            let compare = |name: &String| {
                let what = parts::file_in(name).map_or(&name[..], |file| file.0);
                Some(Verdict::of_stable(what, cached.part(name)?, fresh.part(name)?))
            };
            let worst = stable.iter().filter_map(compare).min_by_key(|it| *it == Verdict::Same);
            worst.unwrap_or_else(|| Verdict::unless_equal(cached, fresh))
        };
        match spoiled {
            Some(bypass) => ticket.bypass(bypass),
            None if ticket.wants_artifact() && artifact.parts().next().is_none() => {
                ticket.bypass(Reason::NoBinary.because("the ticket was given no part"));
            }
            None => {
                let folder = folder.as_ref().map(|it| (&*it.0, it.1));
                ticket.store_command(artifact, observations, folder, judge);
            }
        }
    }
}

/// Changes a ticket. One that has been refused a part or an input stores nothing.
pub(crate) unsafe fn change(
    ticket: *mut jitcache_ticket,
    action: impl FnOnce(&mut jitcache_ticket) -> Result<(), Failure>,
) -> c_int {
    // SAFETY: the caller's ticket.
    let Some(ticket) = (unsafe { ticket.as_mut() }) else {
        return status(Err(Failure::Argument(c"ticket is NULL")));
    };
    let result = protect(|| action(ticket), || Err(Failure::File(libc::EIO)));
    if result.is_err() {
        ticket.spoiled = Some(Reason::NoBinary.because("a part or an input could not be added"));
    }
    status(result)
}

unsafe fn end(ticket: *mut jitcache_ticket, action: impl FnOnce(jitcache_ticket)) {
    if !ticket.is_null() {
        // SAFETY: every ticket is a box.
        protect(|| action(*unsafe { Box::from_raw(ticket) }), || ());
    }
}

/// A caller's reason. There are few of them, and each is kept.
pub(crate) unsafe fn bypass(
    reason: *const c_char,
    detail: *const c_char,
) -> Result<Bypass, Failure> {
    static KNOWN: Lock<BTreeSet<&str>> = Lock::new(BTreeSet::new());
    // SAFETY: the caller's strings.
    let (reason, detail) = unsafe { (word(reason, c""), text(detail)) };
    let reason = reason.ok().filter(|reason| Bypass::is_reason(reason));
    let reason = reason.ok_or(Failure::Argument(c"reason is not 1 to 64 of a-z, 0-9 and -"))?;
    let mut known = KNOWN.lock();
    let reason = known.get(reason).copied().unwrap_or_else(|| reason.to_owned().leak());
    known.insert(reason);
    Ok(Bypass::new(reason, String::from_utf8_lossy(detail)))
}

/// Whether a result would be stored or compared. If not, its parts need not be added.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn jitcache_ticket_will_store(ticket: *const jitcache_ticket) -> bool {
    // SAFETY: the caller's ticket.
    unsafe { ticket.as_ref() }.and_then(|it| it.ticket.as_ref()).is_some_and(Ticket::wants_artifact)
}

/// Whether there was a hit, which JITCACHE_MODE=audit compares with this build. Make the build go
/// past any other cache.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn jitcache_ticket_is_audit(ticket: *const jitcache_ticket) -> bool {
    // SAFETY: the caller's ticket.
    unsafe { ticket.as_ref() }.and_then(|it| it.ticket.as_ref()).is_some_and(Ticket::is_audit)
}

/// Adds a copy of `content` to the result, in place of any part called `name`, which is UTF-8 and
/// does not start with "file ". `is_stable` says that two real builds give the same bytes: an audit
/// compares such parts.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn jitcache_ticket_add_part(
    ticket: *mut jitcache_ticket,
    name: *const c_char,
    content: jitcache_bytes,
    is_stable: bool,
) -> c_int {
    // SAFETY: the caller's arguments.
    unsafe {
        change(ticket, |ticket| {
            let name = word(name, c"").ok().filter(|name| !name.starts_with("file "));
            let name = name.ok_or(Failure::Argument(c"name cannot be that of a part"))?;
            let content = array(content.data.cast(), content.size, c"content has no data");
            ticket.add(name.into(), content.map_err(Failure::Argument)?.into(), is_stable);
            Ok(())
        })
    }
}

/// Adds the file `name` in `folder` to the result, with its mode. `name` is UTF-8, and may hold
/// slashes but no "." or ".." step.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn jitcache_ticket_add_file(
    ticket: *mut jitcache_ticket,
    folder: *const c_char,
    name: *const c_char,
    is_stable: bool,
) -> c_int {
    // SAFETY: the caller's arguments.
    unsafe {
        change(ticket, |ticket| {
            let folder = path(folder, c"folder is empty").map_err(Failure::Argument)?;
            let name = word(name, c"name is empty or not UTF-8").map_err(Failure::Argument)?;
            let (name, content) = parts::of_file(folder, name)?;
            ticket.add(name, content, is_stable);
            Ok(())
        })
    }
}

/// Says that the build reads the file at `file`, or looks there in vain. The result is served only
/// where the same holds. A relative path starts at each reader's working folder.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn jitcache_ticket_saw_file(
    ticket: *mut jitcache_ticket,
    file: *const c_char,
) -> c_int {
    // SAFETY: the caller's arguments.
    unsafe {
        change(ticket, |ticket| {
            ticket.observations.file(path(file, c"file is empty").map_err(Failure::Argument)?);
            Ok(())
        })
    }
}

/// Says that the build reads the variable `name`. Only a salted hash of its value is stored.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn jitcache_ticket_saw_variable(
    ticket: *mut jitcache_ticket,
    name: *const c_char,
) -> c_int {
    // SAFETY: the caller's arguments.
    unsafe {
        change(ticket, |ticket| {
            let name = path(name, c"name is empty").map_err(Failure::Argument)?;
            ticket.observations.variable(name.as_os_str());
            Ok(())
        })
    }
}

/// Says how long the build took. Otherwise it is the time from the lookup to the ticket's end.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn jitcache_ticket_set_build_micros(
    ticket: *mut jitcache_ticket,
    micros: u64,
) {
    // SAFETY: the caller's ticket.
    if let Some(ticket) = unsafe { ticket.as_mut() }.and_then(|it| it.ticket.as_mut()) {
        ticket.set_build_time(Duration::from_micros(micros));
    }
}

/// Stores the result, and frees the ticket. NULL is allowed, here and in the next three.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn jitcache_ticket_store(ticket: *mut jitcache_ticket) {
    // SAFETY: the caller's ticket.
    unsafe { end(ticket, jitcache_ticket::store) }
}

/// Says why a build that succeeded cannot be cached, as jitcache_bypass does, and frees the ticket.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn jitcache_ticket_bypass(
    ticket: *mut jitcache_ticket,
    reason: *const c_char,
    detail: *const c_char,
) -> c_int {
    // SAFETY: the caller's arguments.
    unsafe {
        let why = bypass(reason, detail);
        end(ticket, |it| _ = it.ticket.zip(why.clone().ok()).map(|(it, why)| it.bypass(why)));
        status(why.map(drop))
    }
}

/// Says that the build failed, and frees the ticket. Those who waited all build.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn jitcache_ticket_fail(ticket: *mut jitcache_ticket) {
    // SAFETY: the caller's ticket.
    unsafe { end(ticket, |it| _ = it.ticket.map(Ticket::fail)) }
}

/// Frees a ticket under which nothing was built. One of those who waited builds.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn jitcache_ticket_free(ticket: *mut jitcache_ticket) {
    // SAFETY: the caller's ticket.
    unsafe { end(ticket, drop) }
}
