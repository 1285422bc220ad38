//! Takes the cache out of a shell's environment again.
//!
//! Lists lose our entries, and keep what the user has added since. Every other variable gets back
//! its earlier value, which [`RECORD`] holds as `NAME=HEX`, or as `NAME` if it had none.

use std::{
    collections::BTreeMap,
    env,
    ffi::{OsStr, OsString},
    os::unix::ffi::{OsStrExt, OsStringExt},
    path::Path,
};

use super::{ANY_LINK_ORDER, Variables, is_ours, listed, others, python};

pub const RECORD: &str = "JITCACHE_UNDO";

const LISTS: [&str; 3] = ["LD_PRELOAD", "OPENCL_LAYERS", "PYTHONPATH"];

/// Each variable's value, or None for one that is not set.
pub type Values = BTreeMap<String, Option<OsString>>;

fn recorded() -> Values {
    let record = env::var(RECORD).unwrap_or_default();
    let item = |item: &str| match item.split_once('=') {
        Some((name, was)) => Some((name.into(), Some(OsString::from_vec(hex::decode(was).ok()?)))),
        None => Some((item.into(), None)),
    };
    let is_name = |name: &str| {
        !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_uppercase() || byte == b'_')
    };
    record.split(',').filter_map(item).filter(|(name, _): &(String, _)| is_name(name)).collect()
}

/// What [`changes`] will need, once these are set.
pub fn record(variables: &Variables) -> (&'static str, OsString) {
    let mut earlier = recorded();
    for (name, value) in variables.iter().filter(|(name, _)| !LISTS.contains(name)) {
        let now = env::var_os(name);
        if now.as_ref() != Some(value) {
            earlier.entry((*name).into()).or_insert(now);
        }
    }
    let items = earlier.into_iter().map(|(name, was)| match was {
        Some(was) => format!("{name}={}", hex::encode(was.as_bytes())),
        None => name,
    });
    (RECORD, Vec::from_iter(items).join(",").into())
}

pub fn changes() -> Values {
    let joined = |all: Vec<OsString>| (!all.is_empty()).then(|| all.join(OsStr::new(":")));
    let without = |name: &str, is_ours: fn(&Path) -> bool| {
        let list = env::var_os(name).unwrap_or_default();
        let entries = env::split_paths(&list).filter(|entry| !is_ours(entry));
        joined(entries.map(Into::into).collect())
    };
    let mut values = recorded();
    values.extend([RECORD, python::LIBRARY].map(|name| (name.into(), None)));
    if let Some(options) = values.get_mut("ASAN_OPTIONS") {
        *options = without("ASAN_OPTIONS", |option| option == Path::new(ANY_LINK_ORDER));
    }
    for (name, separators) in [("LD_PRELOAD", &b" :"[..]), ("OPENCL_LAYERS", b":")] {
        if listed(name, separators).iter().any(|entry| is_ours(entry.as_ref())) {
            values.insert(name.into(), joined(others(name, separators)));
        }
    }
    values.insert("PYTHONPATH".into(), without("PYTHONPATH", |it| it.ends_with(python::FOLDER)));
    values.retain(|name, value| env::var_os(name).is_some_and(|now| Some(now) != *value));
    values
}
