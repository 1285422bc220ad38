//! What a text may make a C preprocessor do. Every doubt counts as "may".

use std::borrow::Cow;

use memchr::memmem;

/// `text` with its lines joined where they end in a backslash, as a preprocessor first does.
pub(super) fn spliced(text: &[u8]) -> Cow<'_, [u8]> {
    let marks = memchr::memchr_iter(b'\\', text).map(|at| (at, 1));
    let mut marks: Vec<_> = marks.chain(memmem::find_iter(text, "??/").map(|at| (at, 3))).collect();
    marks.sort_unstable();
    let (mut joined, mut done) = (Vec::new(), 0);
    for (at, length) in marks {
        let rest = &text[at + length..];
        let blanks = rest.iter().take_while(|byte| b" \t\r".contains(byte)).count();
        if rest.get(blanks) == Some(&b'\n') {
            joined.extend(&text[done..at]);
            done = at + length + blanks + 1;
        }
    }
    if done == 0 {
        return text.into();
    }
    joined.extend(&text[done..]);
    joined.into()
}

/// Whether `text` has the pragma that warns of a file which is newer than itself.
pub(super) fn compares_times(text: &[u8]) -> bool {
    memmem::find_iter(text, "dependency").any(|at| {
        ["GCC", "clang"].iter().any(|it| text[..at].trim_ascii_end().ends_with(it.as_bytes()))
    })
}

/// Whether `text` may have `#pragma once`.
pub(super) fn may_count_once(text: &[u8]) -> bool {
    [&b"once"[..], b"ONCE"].iter().any(|word| memmem::find(text, word).is_some())
}

/// Whether `text` gives a header's name by a macro.
pub(super) fn computes_include(text: &[u8]) -> bool {
    let text = spliced(text);
    memmem::find_iter(&text, "include").any(|at| {
        let (before, after) = (text[..at].trim_ascii_end(), &text[at + "include".len()..]);
        let name = after.strip_prefix(b"_next").unwrap_or(after).trim_ascii_start();
        let name = name.strip_prefix(b"(").unwrap_or(name).trim_ascii_start();
        ["#", "%:", "*/", "__has_"].iter().any(|mark| before.ends_with(mark.as_bytes()))
            && !matches!(name, [b'"' | b'<', ..])
    })
}

pub(super) fn is_in_word(byte: &u8) -> bool {
    byte.is_ascii_alphanumeric() || *byte == b'_'
}

pub(super) fn words(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.split(|byte| !is_in_word(byte)).filter(|word| !word.is_empty())
}

/// Whether `##` can make `word` out of pieces.
pub(super) fn is_made_of(word: &[u8], is_piece: impl Fn(&[u8]) -> bool) -> bool {
    let mut ends = vec![0];
    for end in 1..=word.len() {
        if ends.iter().any(|&start| is_piece(&word[start..end])) {
            ends.push(end);
        }
    }
    ends.last() == Some(&word.len())
}

/// `text` with `new` in place of each `old`.
pub fn replace(text: &[u8], old: &[u8], new: &[u8]) -> Vec<u8> {
    let (mut replaced, mut done) = (Vec::with_capacity(text.len()), 0);
    for at in memmem::find_iter(text, old) {
        replaced.extend(&text[done..at]);
        replaced.extend(new);
        done = at + old.len();
    }
    replaced.extend(&text[done..]);
    replaced
}
