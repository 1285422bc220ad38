//! Why a lookup missed.

use jitcache_proto::{
    field,
    v1::{Description, Explanation, Field, Kind},
};

use super::{
    cause::Cause,
    query::{Obstacles, Query},
};
use crate::{
    clock::now_seconds,
    namespace::Caller,
    store::{self, Damage, Store},
};

/// How many entries of the same code are compared with a miss, in each namespace.
const MAX_RELATIVES: usize = 16;
/// For how many seconds a repaired index is reported.
const DAMAGE_MEMORY: u64 = 7 * 24 * 3600;

/// Looks only at what `caller` may read, so that a miss tells nothing about other users.
pub(super) fn explain_miss(
    store: &Store,
    caller: &Caller,
    query: &Query,
    obstacles: &Obstacles,
) -> store::Result<Explanation> {
    if query.rejected.is_some() {
        return Ok(Cause::Rejected.explanation("", "the driver refused the cached binary"));
    }
    if let Some(how) = &obstacles.damage {
        return Ok(Cause::Damaged.explanation("", how));
    }
    if obstacles.banned {
        return Ok(Cause::distrusted().into());
    }
    if query.newer_than.is_some() {
        return Ok(Cause::Rebuild.explanation("", "a rebuild was asked for"));
    }
    if let Some(miss) = &obstacles.remote {
        return Ok(Cause::Remote.explanation("", &miss.text));
    }
    if obstacles.untrusted {
        let why =
            "its entry came from another remote store, or lacks a signature that this job trusts";
        return Ok(Cause::Untrusted.explanation("", why));
    }
    if obstacles.revoked {
        return Ok(Cause::revoked().into());
    }
    if let Some((_, reason)) = query.stale.first() {
        return Ok(Cause::Changed.explanation("files", reason));
    }
    if let Some(fault) = store.fault() {
        return Ok(Cause::NotStored.explanation("", &fault.to_string()));
    }
    for namespace in caller.sources() {
        if let Some(ghost) = store.ghost(&namespace, query.key)? {
            return Ok(ghost.into());
        }
    }
    let former = query.former_inputs.map(|digest| {
        let mut former = query.description.clone();
        let inputs = former.fields.iter_mut().filter(|it| it.name == field::INPUTS);
        inputs.for_each(|it| it.digest = digest.to_bytes());
        former
    });
    let mut relatives = Vec::new();
    for namespace in caller.sources() {
        let mut ids = store.relatives(&namespace, &query.description, MAX_RELATIVES)?;
        if let Some(former) = &former {
            ids.extend(store.relatives(&namespace, former, MAX_RELATIVES)?);
        }
        for id in ids {
            let entry = store.record(&id)?.map(|record| record.entry);
            let binary = entry.filter(|entry| entry.kind() == Kind::Binary);
            relatives.extend(binary.and_then(|entry| entry.description));
        }
    }
    let format = query.description.key_format;
    let has_older = relatives.iter().any(|old| old.key_format < format);
    relatives.retain(|old| old.key_format == format);
    if has_older && relatives.is_empty() {
        let why = "an older release stored it, and its entries of this kind cannot be told \
                       from wrong ones";
        return Ok(Cause::Outdated.explanation("", why));
    }
    if query.in_own_cache && relatives.is_empty() {
        let why = "the library's own cache has it, as in a baked image, but jitcache did not see \
                   what went into that";
        return Ok(Cause::Unverified.explanation("", why));
    }
    let mut explanation = against_nearest(&query.description, &relatives);
    if relatives.is_empty() && explain_damage(store).is_some() {
        explanation.detail += ", or its entry was lost when the index was damaged";
    }
    Ok(explanation)
}

pub(super) fn explain_damage(store: &Store) -> Option<Explanation> {
    let Damage { seconds, how } = store.damage()?;
    let detail = format!("the index was damaged, and what was sound in it is kept ({how})");
    let cause = Cause::Damaged.explanation("index", &detail);
    (now_seconds() < seconds + DAMAGE_MEMORY).then(|| Explanation {
        time: seconds,
        program: "jitcached".into(),
        ..cause
    })
}

/// Explains `new` by the first of the `relatives` that differ from it in the fewest fields.
fn against_nearest(new: &Description, relatives: &[Description]) -> Explanation {
    let differences = relatives.iter().map(|old| (old, changed_fields(old, new)));
    let nearest = differences.filter(|(_, fields)| !fields.is_empty()).min_by_key(|(_, f)| f.len());
    let Some((old, fields)) = nearest else {
        return Cause::NewCode.explanation("", "this code has not been built before");
    };
    let mut detail = difference(old.summary(&fields[0].name), &fields[0].summary);
    for field in &fields[1..] {
        let more = difference(old.summary(&field.name), &field.summary);
        detail += &format!("; also {}: {more}", field.name);
    }
    Cause::Changed.explanation(&fields[0].name, &detail)
}

fn changed_fields<'a>(old: &Description, new: &'a Description) -> Vec<&'a Field> {
    let same = |a: &Field, b: &Field| a.name == b.name && a.digest == b.digest;
    new.fields.iter().filter(|field| !old.fields.iter().any(|was| same(was, field))).collect()
}

/// The lines that only one of two summaries has, as "old → new".
fn difference(old: &str, new: &str) -> String {
    let only = |one: &str, other: &str| {
        let lines = one.lines().filter(|line| !other.lines().any(|same| same == *line));
        lines.collect::<Vec<_>>().join(", ")
    };
    let or_nothing = |text: String| if text.is_empty() { "(none)".into() } else { text };
    match (only(old, new), only(new, old)) {
        _ if old == new => "its content differs".into(),
        (gone, come) if gone.is_empty() && come.is_empty() => {
            format!("{} → {}", old.replace('\n', ", "), new.replace('\n', ", "))
        }
        (gone, come) => format!("{} → {}", or_nothing(gone), or_nothing(come)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_difference_names_only_the_lines_that_differ() {
        for (old, new, expected) in [
            ("cpu\ndriver 580.1", "cpu\ndriver 590.2", "driver 580.1 → driver 590.2"),
            ("-O2", "-O2\n-g", "(none) → -g"),
            ("A=1\nB=2", "", "A=1, B=2 → (none)"),
            ("-a\n-b", "-b\n-a", "-a, -b → -b, -a"),
            ("libfoo.so", "libfoo.so", "its content differs"),
        ] {
            assert_eq!(difference(old, new), expected);
        }
    }
}
