//! Which entry gives way.
//!
//! It is the one with the greatest age divided by its weight. Age is measured in the bytes stored
//! since its last use, so nothing ages while nothing is written.

use std::collections::BTreeMap;

use crate::namespace::Namespace;

/// For each class of entry, how many times longer than the cheapest it may lie unused.
pub const WEIGHTS: [u64; 5] = [1, 2, 3, 5, 8];

/// Classes entries by the build time that a byte of theirs saves: under 0.1 µs, under 1 µs, and so
/// on by tens.
pub fn class(build_micros: u64, charge: u64) -> u32 {
    let tenths = build_micros.saturating_mul(10) / charge.max(1);
    tenths.checked_ilog10().map_or(0, |power| power + 1).min(WEIGHTS.len() as u32 - 1)
}

/// Of two entries in one namespace, the staler one goes first.
pub fn staleness(unused_for: u64, class: u32) -> u64 {
    unused_for / WEIGHTS[class as usize]
}

/// The namespace that must make room: the one that uses most, so that nobody can push another
/// below their own use. Published entries serve everybody, and are spared up to half the store.
pub fn largest_user(usage: &BTreeMap<Namespace, u64>, max_bytes: u64) -> Option<&Namespace> {
    let spared = |namespace: &Namespace, bytes| namespace.is_published() && bytes <= max_bytes / 2;
    let most = usage.iter().max_by_key(|&(namespace, &bytes)| (!spared(namespace, bytes), bytes));
    most.map(|(namespace, _)| namespace)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn classes_step_by_tens() {
        let classes = [0, 99, 100, 999, 1000, 10_000, 100_000, u64::MAX].map(|us| class(us, 1000));
        assert_eq!(classes, [0, 0, 1, 1, 2, 3, 4, 4]);
    }

    #[test]
    fn the_largest_user_pays_before_a_published_half() {
        let usage = |published| {
            let users = [(Namespace::user(1), 10), (Namespace::user(2), 30)];
            users.into_iter().chain([(Namespace::published(), published)]).collect()
        };
        assert_eq!(largest_user(&usage(50), 100), Some(&Namespace::user(2)));
        assert_eq!(largest_user(&usage(51), 100), Some(&Namespace::published()));
    }
}
