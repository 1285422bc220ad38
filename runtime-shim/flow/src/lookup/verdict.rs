//! Comparing a hit with a real build.

use jitcache_client::Artifact;
use jitcache_image::{Comparison, compare};

/// How a cached artifact compares with a fresh one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// They agree in all that two real builds agree in.
    Same,
    /// They differ where two real builds do not. The text says where.
    Mismatch(String),
    /// Nothing in them is known to be stable.
    Unjudged,
}

impl Verdict {
    /// For a compiler of which nothing is known: a difference proves nothing.
    pub fn unless_equal(cached: &Artifact, fresh: &Artifact) -> Self {
        if cached == fresh { Self::Same } else { Self::Unjudged }
    }

    /// For device binaries, by their instructions and data. Each pair is a cached and a fresh one.
    pub fn of_code<'a>(pairs: impl IntoIterator<Item = [&'a [u8]; 2]>) -> Self {
        let mut verdict = Self::Same;
        for [cached, fresh] in pairs {
            match compare(cached, fresh) {
                Comparison::Same => {}
                Comparison::Unknown => verdict = Self::Unjudged,
                Comparison::Differs(what) => {
                    return Self::Mismatch(format!("a difference in {what}"));
                }
            }
        }
        verdict
    }

    /// For something that two real builds give byte for byte, which people know as `what`.
    pub fn of_stable(what: &str, cached: &[u8], fresh: &[u8]) -> Self {
        if cached == fresh {
            return Self::Same;
        }
        let at = cached.iter().zip(fresh).take_while(|(cached, fresh)| cached == fresh).count();
        let (cached, fresh) = (cached.len(), fresh.len());
        Self::Mismatch(format!("{what} differs at byte {at}: {cached} bytes cached, {fresh} built"))
    }
}
