//! Whether a text can come to hold its own file's name.
//!
//! Large header libraries all mention `__FILE__`, but it gives the name of the file where it is
//! expanded. So this follows only the macros that the text itself can reach.

use std::{
    borrow::Cow,
    collections::{HashMap, HashSet},
};

use bytes::Bytes;
use memchr::memmem;

use super::scan::{is_in_word, is_made_of, spliced};

/// These give the name of the file that uses them. A compiler may have `assert` built in.
const ASK_HERE: [&str; 3] = ["__FILE__", "assert", "source_location"];
/// These can give the source's name from within a header.
const ASK_ANYWHERE: [&str; 3] = ["__BASE_FILE__", "__builtin_FILE", "__builtin_source_location"];

/// What one text offers to the others.
#[derive(Debug, PartialEq)]
pub(super) struct Macros {
    asks_anywhere: bool,
    /// Names and bodies.
    definitions: Vec<(Bytes, Bytes)>,
}

impl Macros {
    pub fn of(text: &Bytes) -> Self {
        let text = match spliced(text) {
            Cow::Borrowed(_) => text.clone(),
            Cow::Owned(joined) => joined.into(),
        };
        let share = |(name, body)| (text.slice_ref(name), text.slice_ref(body));
        Self {
            asks_anywhere: ASK_ANYWHERE.iter().any(|name| is_outside_directives(&text, name)),
            definitions: definitions(&text).map(share).collect(),
        }
    }
}

/// What some texts can expand to, whichever definitions are in force.
pub(super) struct Reach<'a> {
    /// Those texts, and the bodies of the macros that they lead to.
    pub texts: Vec<&'a [u8]>,
    words: HashSet<&'a [u8]>,
    /// Whether any has `##`.
    pub pastes: bool,
}

impl<'a> Reach<'a> {
    pub fn of(own: impl Iterator<Item = &'a [u8]>, all: &[&'a Macros]) -> Self {
        let mut bodies = HashMap::<_, Vec<_>>::new();
        for (name, body) in all.iter().flat_map(|macros| &macros.definitions) {
            bodies.entry(&name[..]).or_default().push(&body[..]);
        }
        let mut reach = Self { texts: own.collect(), words: HashSet::new(), pastes: false };
        let mut done = 0;
        while let Some(mut text) = reach.texts.get(done).copied() {
            reach.pastes |= memmem::find(text, b"##").is_some();
            while let Some(word) = next_word(&mut text) {
                if !text.starts_with(b".h>") && reach.words.insert(word) {
                    reach.texts.extend(bodies.remove(word).into_iter().flatten());
                }
            }
            done += 1;
            if done == reach.texts.len() {
                let pasted = Vec::from_iter(bodies.extract_if(|name, _| reach.has(name)));
                reach.texts.extend(pasted.into_iter().flat_map(|it| it.1));
            }
        }
        reach
    }

    /// Any code has every letter among its words, so one of those is taken for no piece.
    fn has(&self, word: &[u8]) -> bool {
        let is_piece = |it: &[u8]| {
            !matches!(it, [only] if only.is_ascii_alphabetic()) && self.words.contains(it)
        };
        self.words.contains(word) || (self.pastes && is_made_of(word, is_piece))
    }
}

/// Whether any of `own` may ask for its file's name, given the macros that `all` define.
pub(super) fn may_ask_name<'a>(own: impl Iterator<Item = &'a [u8]>, all: &[&Macros]) -> bool {
    if all.iter().any(|macros| macros.asks_anywhere) {
        return true;
    }
    let own: Vec<_> = own.map(spliced).collect();
    let reach = Reach::of(own.iter().map(|text| &text[..]), all);
    ASK_HERE.iter().chain(&ASK_ANYWHERE).any(|name| reach.has(name.as_bytes()))
}

fn is_outside_directives(text: &[u8], name: &str) -> bool {
    memmem::find_iter(text, name).any(|at| {
        let start = memchr::memrchr(b'\n', &text[..at]).map_or(0, |end| end + 1);
        let line = text[start..at].trim_ascii_start();
        !line.starts_with(b"#") && !line.starts_with(b"//")
    })
}

/// The name and the rest of everything that looks like a `#define`, whether or not it is in force.
fn definitions(text: &[u8]) -> impl Iterator<Item = (&[u8], &[u8])> {
    memmem::find_iter(text, "define").filter_map(|at| {
        let before = text[..at].trim_ascii_end();
        ["#", "%:", "*/"].iter().find(|mark| before.ends_with(mark.as_bytes()))?;
        let mut rest = first_line(&text[at + "define".len()..]);
        Some((next_word(&mut rest)?, rest))
    })
}

/// A comment carries a directive on to the line where it ends.
pub(super) fn first_line(text: &[u8]) -> &[u8] {
    let mut start = 0;
    loop {
        let end = memchr::memchr(b'\n', &text[start..]).map_or(text.len(), |at| start + at);
        let mut slashes = memchr::memchr_iter(b'/', &text[start..end]).map(|at| start + at);
        let open = slashes.find(|at| text.get(at + 1) == Some(&b'*')).map(|at| at + 2);
        match open.and_then(|open| Some(open + memmem::find(&text[open..], b"*/")? + 2)) {
            Some(closed) => start = closed,
            None => return &text[..end],
        }
    }
}

/// The next name or number outside comments and strings.
pub(super) fn next_word<'a>(text: &mut &'a [u8]) -> Option<&'a [u8]> {
    loop {
        let (rest, end) = match *text {
            [] => return None,
            [b'R', b'"', rest @ ..]
            | [b'L' | b'u' | b'U', b'R', b'"', rest @ ..]
            | [b'u', b'8', b'R', b'"', rest @ ..] => (&rest[raw_string_length(rest)..], ""),
            [first, ..] if is_in_word(first) => {
                return text.split_off(..text.iter().take_while(|byte| is_in_word(byte)).count());
            }
            [b'/', b'/', rest @ ..] => {
                (&rest[memchr::memchr2(b'\n', b'\r', rest).unwrap_or(rest.len())..], "")
            }
            [b'/', b'*', rest @ ..] => (rest, "*/"),
            [b'\'', b'"', b'\'', rest @ ..] | [b'\\', b'"', rest @ ..] => (rest, ""),
            [b'"', rest @ ..] => (&rest[string_length(rest)..], ""),
            [_, rest @ ..] => (rest, ""),
        };
        *text = memmem::find(rest, end.as_bytes()).map_or(&[], |at| &rest[at + end.len()..]);
    }
}

/// Of what follows `R"`, or 0 if that is no raw string.
fn raw_string_length(text: &[u8]) -> usize {
    let open = text.iter().take(17).position(|&byte| byte == b'(');
    let end = open.map(|open| [b")", &text[..open], b"\""].concat());
    end.and_then(|end| Some(memmem::find(text, &end)? + end.len())).unwrap_or(0)
}

/// With its closing quote, or 0 if it has none on this line.
fn string_length(text: &[u8]) -> usize {
    let mut at = 0;
    loop {
        match text.get(at) {
            Some(b'"') => return at + 1,
            Some(b'\\') => at += 2,
            Some(b'\n') | None => return 0,
            Some(_) => at += 1,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_the_source_can_reach_counts() {
        let header = "#define HERE __FILE__\n#  define CHECK(x) /* two\nlines */ fail(x, \\\r\nHERE)\n\
                      #define LOOP LOOP\n#define LATER __builtin_FILE()\nvoid f() { CHECK(1); }";
        for (source, expected) in [
            ("int x = LOOP; static_assert(true); f();", false),
            ("#include <assert.h>\n// __FILE__\n/* CHECK */ char *s = \"HERE\";", false),
            ("int x = sizeof(__FILE__);", true),
            ("CHECK(0);", true),
            ("assert(0);", true),
            ("f(LATER);", true),
            ("#define CAT(a, b) a##b\nCAT(CHE, CK)(0);", true),
            ("#define CAT(a, b) a##b\nsizeof CAT(__FI, LE__);", true),
            ("int CHE, CK;", false),
            ("f(\"a/*\", HERE); /**/", true),
            ("f(\"a\\\"//\", '\"', HERE, '\"');", true),
        ] {
            let all = [source, header].map(|text| Macros::of(&text.into()));
            let own = [source.as_bytes()].into_iter();
            assert_eq!(may_ask_name(own, &all.each_ref()), expected, "{source}");
        }
        let default = Macros::of(&"void f(char *at = __builtin_FILE());".into());
        assert!(may_ask_name([].into_iter(), &[&default]));
    }
}
