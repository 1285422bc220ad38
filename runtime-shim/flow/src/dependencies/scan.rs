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

/// Whether `text` can put the name of a file into the code.
pub(super) fn names_files(text: &[u8]) -> bool {
    let text = spliced(text);
    let askers = ["__FILE__", "__BASE_FILE__", "__builtin_FILE", "__builtin_source_location"];
    askers.iter().any(|asker| memmem::find(&text, asker.as_bytes()).is_some())
}

/// Whether `text` has the pragma that warns of a file which is newer than itself.
pub(super) fn compares_times(text: &[u8]) -> bool {
    memmem::find_iter(text, "dependency").any(|at| {
        ["GCC", "clang"].iter().any(|it| text[..at].trim_ascii_end().ends_with(it.as_bytes()))
    })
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

/// Whether `##` can make `word` out of `pieces`.
pub(super) fn is_made_of(word: &[u8], pieces: &[impl AsRef<[u8]>]) -> bool {
    let mut is_reached = vec![true];
    for end in 1..=word.len() {
        let mut starts = pieces.iter().filter_map(|it| word[..end].strip_suffix(it.as_ref()));
        is_reached.push(starts.any(|start| is_reached.get(start.len()) == Some(&true)));
    }
    is_reached[word.len()]
}

/// `text` with `new` in place of each `old`.
pub fn replace(text: &[u8], old: &[u8], new: &[u8]) -> Vec<u8> {
    let (mut replaced, mut done) = (Vec::new(), 0);
    for at in memmem::find_iter(text, old) {
        replaced.extend(text[done..at].iter().chain(new));
        done = at + old.len();
    }
    replaced.extend(&text[done..]);
    replaced
}
