//! Tells a tree's searches along `PATH` and `LD_LIBRARY_PATH` from its other looks at files.
//!
//! A member may put folders of its own before those that the command was given, as nvcc does. What
//! it finds in those is listed path by path. For the rest, only the outcome of a search is.

use std::{
    collections::{BTreeMap, BTreeSet},
    env,
    ffi::OsStr,
    os::unix::ffi::{OsStrExt, OsStringExt},
    path::{Path, PathBuf},
};

use super::log::{Action, Record};
use crate::{
    Observations,
    dependencies::{
        Access,
        folders::occurrences,
        search::{LIBRARIES, PRELOADED, PROGRAMS},
    },
    environ::{bytes_of, path_of, value_of},
};

/// The folders that a member has put before `ours`, or `None` if its list is another altogether.
fn added(theirs: &[u8], ours: &[u8]) -> Option<Vec<PathBuf>> {
    match theirs.strip_suffix(ours)? {
        [] => Some(Vec::new()),
        own => Some(folders(
            own.strip_suffix(b":")
                .filter(|_| !ours.is_empty())
                .or(ours.is_empty().then_some(own))?,
        )),
    }
}

fn folders(list: &[u8]) -> Vec<PathBuf> {
    env::split_paths(OsStr::from_bytes(list)).filter(|_| !list.is_empty()).collect()
}

fn ours(variable: &str) -> Vec<u8> {
    value_of(variable.as_ref()).unwrap_or_default().into_vec()
}

/// Notes each search for a program, and returns the paths that those tried in vain.
pub(super) fn of_programs(records: &[Record<'_>], seen: &mut Observations) -> BTreeSet<PathBuf> {
    let value = ours(PROGRAMS);
    let along = folders(&value);
    let (mut own, mut all_own, mut names) = (BTreeMap::new(), BTreeSet::new(), BTreeSet::new());
    for record in records {
        let path = path_of(record.text);
        match record.action {
            Action::ProgramPath => {
                let is_sound = along.first().is_some_and(|first| first.is_absolute());
                let Some(added) = added(record.text, &value).filter(|_| is_sound) else {
                    seen.variable(PROGRAMS.as_ref());
                    return BTreeSet::new();
                };
                all_own.extend(added.clone());
                own.insert(record.process, added);
            }
            Action::Path(Access::Probe) | Action::Become | Action::Spawn
                if path.parent() == along.first().map(|it| &**it) && !path.is_dir() =>
            {
                let mut added = own.get(&record.process).into_iter().flatten();
                names.extend(
                    path.file_name().filter(|name| !added.any(|it| it.join(name).is_file())),
                );
            }
            _ => {}
        }
    }
    // An option such as `-B` may lead into the same folder.
    let is_named = |folder: &Path| {
        let mut arguments = records.iter().filter(|it| it.action == Action::Arguments);
        arguments
            .any(|it| occurrences(it.text, &[b"-B", bytes_of(folder)].concat()).next().is_some())
            || occurrences(&ours("COMPILER_PATH"), bytes_of(folder)).next().is_some()
    };
    let only_searched =
        along.iter().filter(|it| it.is_absolute() && !all_own.contains(*it) && !is_named(it));
    let only_searched = Vec::from_iter(only_searched);
    let mut tried = BTreeSet::new();
    for name in names {
        seen.search(PROGRAMS, name);
        tried.extend(only_searched.iter().map(|folder| folder.join(name)));
    }
    tried
}

/// Notes where the loader would find each library first. It works out of the hooks' sight.
pub(super) fn of_libraries(records: &[Record<'_>], seen: &mut Observations) {
    let (value, mut own) = (ours(LIBRARIES), BTreeMap::new());
    seen.search(PRELOADED, "".as_ref());
    for record in records {
        if record.action == Action::LibraryPath {
            let added = added(record.text, &value).unwrap_or_else(|| {
                seen.variable(LIBRARIES.as_ref());
                folders(record.text)
            });
            own.insert(record.process, added);
        } else if record.action == Action::Library {
            let name = OsStr::from_bytes(record.text);
            seen.search(LIBRARIES, name);
            own.get(&record.process)
                .into_iter()
                .flatten()
                .for_each(|it| seen.probe(&it.join(name)));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_member_may_only_put_folders_in_front() {
        for (theirs, ours, expected) in [
            ("/a:/b", "/a:/b", Some(&[][..])),
            ("/t:/u:/a:/b", "/a:/b", Some(&["/t", "/u"])),
            ("/t:", "", Some(&["/t", ""])),
            ("", "", Some(&[])),
            ("/t/a:/b", "/a:/b", None),
            ("/a:/b:/t", "/a:/b", None),
        ] {
            let expected = expected.map(|all| Vec::from_iter(all.iter().map(PathBuf::from)));
            assert_eq!(added(theirs.as_bytes(), ours.as_bytes()), expected, "{theirs}");
        }
    }
}
