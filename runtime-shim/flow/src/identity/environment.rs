//! The variables and configuration files that change a backend's code.

use std::{
    collections::BTreeMap,
    ffi::{OsStr, OsString},
    fs, io,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    sync::Arc,
};

use jitcache_drivers::compilers::means_on;
use jitcache_proto::Digest;

use super::Facts;
use crate::{Bypass, Reason, environ::each_variable, process::Lock, recipe::Variable};

/// Variables by name. `None` is one that is not set.
pub(crate) type Values = BTreeMap<OsString, Option<OsString>>;

/// Watches part of a process's environment.
///
/// A driver may read a setting when it starts, when it first finds it set, or at each build. So make
/// this when the driver starts: a build's key holds each value that a setting has had since.
#[derive(Clone)]
pub struct Environment {
    matters: Arc<dyn Fn(&str) -> bool + Send + Sync>,
    files: Vec<(&'static str, PathBuf)>,
    at_start: Vec<Setting>,
    /// The other states that builds have met, in order.
    since: Arc<Lock<Vec<Vec<Setting>>>>,
    /// Whether the variables are guesses, whose values stay out of keys and recipes.
    is_secret: bool,
}

#[derive(Clone, PartialEq)]
enum Setting {
    Variable(String, OsString),
    File(&'static str, Result<Vec<u8>, io::ErrorKind>),
}

impl Environment {
    /// Watches the variables whose names `matters` picks.
    pub fn new(matters: impl Fn(&str) -> bool + Send + Sync + 'static) -> Self {
        let (files, at_start, since) = Default::default();
        let mut watched =
            Self { matters: Arc::new(matters), files, at_start, since, is_secret: false };
        watched.at_start = watched.now();
        watched
    }

    /// Watches a configuration file too, which may be absent. Only `label` and its content count.
    #[must_use]
    pub fn with_file(mut self, label: &'static str, path: impl Into<PathBuf>) -> Self {
        let path = path.into();
        self.at_start.extend(read(label, &path));
        self.files.push((label, path));
        self
    }

    /// Keeps only the variables that `keep` picks, among those at the start too.
    #[must_use]
    pub(crate) fn narrowed(mut self, keep: impl Fn(&str) -> bool + Send + Sync + 'static) -> Self {
        self.at_start.retain(|it| !matches!(it, Setting::Variable(name, _) if !keep(name)));
        (self.matters, self.since) = (Arc::new(keep), Arc::default());
        self
    }

    #[must_use]
    pub(crate) fn with_secret_values(self) -> Self {
        Self { is_secret: true, ..self }
    }

    /// The values that the key leaves to an entry's list.
    pub(crate) fn secrets(&self) -> Values {
        let secret = |setting: &Setting| match setting {
            Setting::Variable(name, value) if self.is_secret => {
                Some((name.into(), Some(value.clone())))
            }
            _ => None,
        };
        self.at_start.iter().filter_map(secret).collect()
    }

    pub(crate) fn has_file(&self, path: &Path) -> bool {
        self.files.iter().any(|file| file.1 == path)
    }

    fn now(&self) -> Vec<Setting> {
        let variables = self.variables().into_iter();
        let variables = variables.map(|(name, value)| Setting::Variable(name, value));
        variables.chain(self.files.iter().filter_map(|(label, path)| read(label, path))).collect()
    }

    fn variables(&self) -> Vec<(String, OsString)> {
        let mut variables = Vec::<(String, OsString)>::new();
        each_variable(|name, value| {
            let name = str::from_utf8(name).ok().filter(|name| (self.matters)(name));
            variables.extend(name.map(|name| (name.to_owned(), OsStr::from_bytes(value).into())));
        });
        variables.sort_by(|a, b| a.0.cmp(&b.0));
        variables
    }

    /// The watched variables, as a recipe keeps them.
    pub fn for_recipe(&self) -> Vec<Variable> {
        let variable = |(name, value): (String, OsString)| Variable {
            name,
            value: value.into_encoded_bytes(),
        };
        self.variables().into_iter().filter(|_| !self.is_secret).map(variable).collect()
    }

    /// The key's `environment` field. A setting that makes the compiler write dumps, or take code
    /// from elsewhere, is a bypass.
    pub fn facts(&self) -> Result<Facts, Bypass> {
        let (mut facts, now) = (Facts::default(), self.now());
        now.iter().try_for_each(|setting| setting.add_to(&mut facts, "", self.is_secret))?;
        let mut since = self.since.lock();
        if now != self.at_start && !since.contains(&now) {
            since.push(now.clone());
        }
        if !since.is_empty() {
            facts.text("changed", "since the driver started");
            self.at_start
                .iter()
                .try_for_each(|setting| setting.add_to(&mut facts, "at first ", self.is_secret))?;
        }
        for state in since.iter().filter(|_| since[..] != [&now[..]]) {
            facts.text("changed", "for an earlier build");
            state
                .iter()
                .try_for_each(|setting| setting.add_to(&mut facts, "then ", self.is_secret))?;
        }
        Ok(facts)
    }
}

fn read(label: &'static str, path: &Path) -> Option<Setting> {
    match fs::read(path).map_err(|error| error.kind()) {
        Err(io::ErrorKind::NotFound) => None,
        content => Some(Setting::File(label, content)),
    }
}

impl Setting {
    fn add_to(&self, facts: &mut Facts, when: &str, is_secret: bool) -> Result<(), Bypass> {
        match self {
            Self::Variable(name, value) => {
                refuse_side_effect(name.as_bytes(), value.as_bytes())?;
                let value = if is_secret { "(set)".as_ref() } else { value.as_os_str() };
                facts.add(name, value.as_bytes(), &format!("{when}{name}={}", value.display()));
            }
            Self::File(label, Ok(content)) => {
                for line in content.split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii) {
                    if let Some(at) = memchr::memchr(b'=', line).filter(|_| line[0] != b'#') {
                        refuse_side_effect(&line[..at], &line[at + 1..])?;
                    }
                }
                facts.digest(&format!("{when}{label}"), Digest::of(content));
            }
            Self::File(label, Err(kind)) => _ = facts.text(label, format!("{kind:?}")),
        }
        Ok(())
    }
}

/// Parts of the names of settings whose effect lies outside the binary.
const SIDE_EFFECTS: [&str; 7] = [
    "DUMP",
    "LEAVE_KERNEL_COMPILER_TEMP_FILES",
    "SAVE_TEMPS",
    "REPLACE_IR",
    "SHADEROVERRIDE",
    "BITCODE_FINALIZER",
    "OCLBACKEND_PLUGINS",
];

fn refuse_side_effect(name: &[u8], value: &[u8]) -> Result<(), Bypass> {
    let name = String::from_utf8_lossy(name.trim_ascii());
    let upper = name.to_uppercase();
    // Intel's AUB dumps are of commands, and CUDA's core dumps of crashes: neither is the compiler's.
    let is_others = upper.contains("AUB") || upper.contains("COREDUMP");
    if means_on(value) && !is_others && SIDE_EFFECTS.iter().any(|part| upper.contains(part)) {
        return Err(Reason::SideEffect.because(name));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_variables_are_those_that_the_standard_library_finds() {
        let all = std::env::vars_os().map(|(name, value)| (name.into_string().unwrap(), value));
        let mut all: Vec<_> = all.collect();
        all.sort();
        assert!(all.len() > 1);
        assert_eq!(Environment::new(|_| true).variables(), all);
    }

    #[test]
    fn a_file_that_changes_after_the_start_gives_a_key_of_its_own() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("cl.cfg");
        let watch = || Environment::new(|_| false).with_file("cl.cfg", &path);
        let early = watch();
        let absent = early.facts().unwrap();
        fs::write(&path, "MODE = 4\r\nDUMP_BIN = False\r\n\r\n# DUMP_ASM = True\r\n").unwrap();
        let (changed, present) = (early.facts().unwrap(), watch().facts().unwrap());
        assert!(absent != changed && changed != present && present != absent);

        fs::write(&path, "DUMP_BIN = True\n").unwrap();
        assert_eq!(watch().facts(), Err(Reason::SideEffect.because("DUMP_BIN")));
    }
}
