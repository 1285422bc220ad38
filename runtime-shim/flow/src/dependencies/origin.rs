//! Where an absolute path under the working folder came from.
//!
//! A compiler may put the working folder in front of a relative path. A reader must then look in
//! its own, and for a path that was given as absolute it must look in the same place. Where it may
//! have been either, the entry lists both.

use std::cell::LazyCell;

use memchr::memmem;

use super::scan::{self, is_in_word, words};

pub(super) struct Origins<'a> {
    /// The working folder, with a final slash.
    pub folder: Vec<u8>,
    /// The options, with absolute paths spelled out, and the name of the source.
    pub options: &'a [Vec<u8>],
    pub texts: &'a [&'a [u8]],
    /// Whether the compiler may have paths of its own there.
    pub is_unknown: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Origin {
    Absolute,
    Relative,
    Either,
}

impl Origins<'_> {
    /// `path` as a relative one.
    pub fn relative<'p>(&self, path: &'p [u8]) -> Option<&'p [u8]> {
        let is_folder = self.folder.strip_suffix(b"/") == Some(path);
        let rest = if is_folder { b"" } else { path.strip_prefix(&self.folder[..])? };
        Some(if rest.is_empty() { b"." } else { rest }).filter(|rest| rest[0] != b'/')
    }

    /// Macros can put an absolute name together from the steps of the working folder's. A text that
    /// computes a header's name can also paste a step together from its own words.
    fn may_spell_folder(&self) -> bool {
        let defining = self.options.iter().filter(|it| memmem::find(it, b"-D").is_some());
        let defining = defining.map(|it| &it[..]);
        let texts = || self.texts.iter().copied().chain(defining.clone());
        let has = |text: &[u8], step: &[u8]| {
            memmem::find_iter(text, step).any(|at| {
                ![text[..at].last(), text.get(at + step.len())]
                    .into_iter()
                    .flatten()
                    .any(is_in_word)
            })
        };
        let pieces = LazyCell::new(|| {
            let computing = self.texts.iter().copied().filter(|it| scan::computes_include(it));
            let words = computing.chain(defining.clone()).flat_map(words);
            let mut pieces: Vec<_> =
                words.filter(|word| memmem::find(&self.folder, word).is_some()).collect();
            pieces.sort_unstable();
            pieces.dedup();
            pieces
        });
        let mut steps = self.folder.rsplit(|&byte| byte == b'/').filter(|step| !step.is_empty());
        steps.all(|step| {
            texts().any(|text| has(text, step))
                || words(step)
                    .all(|word| scan::is_made_of(word, |it| pieces.binary_search(&it).is_ok()))
        })
    }

    /// The origin of each of `paths`.
    pub fn of(&self, paths: &[&[u8]]) -> Vec<Origin> {
        let given: Vec<_> = self.options.iter().flat_map(|it| absolute_words(it)).collect();
        let given_for = |path: &[u8]| {
            let starts = |start: &&&[u8]| {
                path.strip_prefix(**start).is_some_and(|it| matches!(it, [] | [b'/', ..]))
            };
            given.iter().filter(starts).copied().min_by_key(|start| start.len())
        };
        let top = |path| self.relative(path).and_then(|it| it.split(|&byte| byte == b'/').next());
        let relative_tops: Vec<_> =
            paths.iter().filter(|it| given_for(it).is_none()).filter_map(|it| top(it)).collect();
        let is_spelled = LazyCell::new(|| self.is_unknown || self.may_spell_folder());
        let mut known = Vec::<(&[u8], Origin)>::new();
        let origin = |&path: &&'_ [u8]| match (self.relative(path), given_for(path)) {
            (None, _) => Origin::Absolute,
            (_, None) if *is_spelled => Origin::Either,
            (_, None) => Origin::Relative,
            (_, Some(start)) => {
                known.iter().find(|it| it.0 == start).map(|it| it.1).unwrap_or_else(|| {
                    let is_alone =
                        self.relative(start).zip(top(start)).is_some_and(|(rest, top)| {
                            !matches!(top, b"." | b"..")
                                && !relative_tops.contains(&top)
                                && !self.options.iter().any(|options| starts_a_path(options, top))
                                && !self
                                    .texts
                                    .iter()
                                    .any(|text| starts_a_path(text, &[rest, b"/"].concat()))
                        });
                    known.push((start, if is_alone { Origin::Absolute } else { Origin::Either }));
                    known[known.len() - 1].1
                })
            }
        };
        paths.iter().map(origin).collect()
    }
}

/// Every stretch of `options` that may be an absolute path, without its final slashes. One may hold
/// blanks, so it may end at any of them.
fn absolute_words(options: &[u8]) -> Vec<&[u8]> {
    let is_end = |at: usize| options.get(at).is_none_or(|it| b" \t\n\"',".contains(it));
    let is_start = |&at: &usize| {
        let word = options[..at].rsplit(|it| b" \t\n\"',=".contains(it)).next().unwrap_or_default();
        word.is_empty() || [&b"-I"[..], b"-isystem", b"-include"].contains(&word)
    };
    let starts = memchr::memchr_iter(b'/', options).filter(is_start);
    let words = starts.flat_map(|start| {
        let ends = (start..=options.len().min(start + libc::PATH_MAX as usize))
            .filter(move |&end| is_end(end));
        ends.take(8).map(move |end| &options[start..end])
    });
    words
        .map(|word| &word[..word.iter().rposition(|&it| it != b'/').map_or(0, |at| at + 1)])
        .collect()
}

/// Whether `start` stands anywhere in `text` but in the middle of a longer path.
fn starts_a_path(text: &[u8], start: &[u8]) -> bool {
    memmem::find_iter(text, start).any(|at| !text[..at].ends_with(b"/"))
}

#[cfg(test)]
mod tests {
    use super::{Origin::*, *};

    #[test]
    fn a_path_is_relative_unless_an_option_or_a_text_leads_there() {
        for (options, text, path, expected) in [
            ("-Iinc", "", "/w/inc/v.h", Relative),
            ("-I../up", "", "/w/../up/v.h", Relative),
            ("-I/x/inc", "", "/x/inc/v.h", Absolute),
            ("-I/w/inc", "", "/w/inc/v.h", Absolute),
            ("-I \"/w/a b/\"", "", "/w/a b/v.h", Absolute),
            ("-I/w/inc", "", "/w/v.h", Relative),
            ("-I/w/inc -Iinc", "", "/w/inc/v.h", Either),
            ("-I/w/inc", "#include \"inc/v.h\"", "/w/inc/v.h", Either),
            ("-I/w", "", "/w/v.h", Either),
            ("-I/", "", "/w/v.h", Either),
            ("-DTOP=/", "#include IN(TOP, w, v.h)", "/w/v.h", Either),
            ("", "#include \"/w/v.h\"", "/w/v.h", Either),
        ] {
            let (options, texts) = ([options.into()], [text.as_bytes()]);
            let origins = Origins {
                folder: "/w/".into(),
                options: &options,
                texts: &texts,
                is_unknown: false,
            };
            assert_eq!(origins.of(&[path.as_bytes()]), [expected], "{options:?} {text} {path}");
        }
    }
}
