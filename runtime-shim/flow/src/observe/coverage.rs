//! Whether the hooks saw all that a tree of processes did.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io::Read,
    path::Path,
};

use jitcache_drivers::compilers::commands;

use super::log::{Action, Record};
use crate::{
    Bypass, Reason,
    environ::{bytes_of, path_of},
};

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

/// Refuses a tree with a program that was out of sight, or whose reads are.
pub(super) fn refuse_unobserved(records: &[Record<'_>], first: u64) -> Result<(), Bypass> {
    let refuse = |what: &str, text: &[u8]| {
        Err(Reason::Unobserved.because(format_args!("{what} {}", path_of(text).display())))
    };
    // What is about to start, by the process that it will be or that will be its parent.
    let (mut becoming, mut spawning) = (BTreeMap::from([(first, &b"the command"[..])]), Vec::new());
    let (mut programs, mut buffering) = (BTreeMap::new(), Vec::new());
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
            Action::Buffering => buffering.push(process),
            Action::Flushed => {
                buffering.iter().position(|it| *it == process).map(|at| buffering.remove(at));
            }
            Action::Opaque => return refuse("it uses", text),
            _ => {}
        }
    }
    if let Some(process) = buffering.first() {
        return refuse(
            "records were lost of",
            programs.get(process).map_or(b"", |it| bytes_of(it)),
        );
    }
    let mut unseen = becoming.into_values().chain(spawning.into_iter().map(|it| it.1));
    unseen.next().map_or(Ok(()), |program| refuse("the hooks did not reach", program))
}

/// An interpreter takes its variables straight from `environ`.
fn is_script(path: &Path) -> bool {
    let mut start = [0; 2];
    File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok() && start == *b"#!"
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_process_that_buffers_its_records_must_write_the_last() {
        let record = |action| Record { action, process: 7, mark: 0, text: b"/cc1plus" };
        let records = [Action::Start, Action::Buffering, Action::Flushed].map(record);
        assert!(refuse_unobserved(&records, 7).is_ok());
        assert!(refuse_unobserved(&records[..2], 7).is_err());
    }
}
