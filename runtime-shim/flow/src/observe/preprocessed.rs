//! The names of files in preprocessed text. Outside its line markers they come from `__FILE__`,
//! whatever the code then does with them.

use std::collections::BTreeSet;

use memchr::memmem;

/// These get a file's name from the compiler itself, in the file that calls them.
const LOCATORS: [&str; 2] = ["__builtin_FILE", "source_location"];
/// Newer releases of glibc spell `assert` with a locator, which there gives its own file's name.
const END_OF_ASSERTION: &[u8] =
    b"__builtin_FILE(),__builtin_LINE(),__extension____PRETTY_FUNCTION__))";

fn is_marker(line: &[u8]) -> bool {
    matches!(line, [b'#', b' ', b'0'..=b'9', ..]) || line.starts_with(b"#line ")
}

fn line_at(text: &[u8], at: usize) -> &[u8] {
    let start = memchr::memrchr(b'\n', &text[..at]).map_or(0, |end| end + 1);
    &text[start..memchr::memchr(b'\n', &text[at..]).map_or(text.len(), |end| at + end)]
}

fn up_to_quote(text: &[u8]) -> &[u8] {
    &text[..memchr::memchr2(b'"', b'\n', text).unwrap_or(text.len())]
}

/// The file that the text at `at` is from.
fn file_at(text: &[u8], at: usize) -> &[u8] {
    let mut lines = text[..at].rsplit(|&byte| byte == b'\n');
    let marker = lines.find(|line| is_marker(line)).unwrap_or_default();
    up_to_quote(&marker[memchr::memchr(b'"', marker).map_or(0, |at| at + 1)..])
}

/// Without line markers and spaces.
fn packed(text: &[u8]) -> impl Iterator<Item = &u8> {
    let lines = text.split(|&byte| byte == b'\n').filter(|line| !is_marker(line));
    lines.flatten().filter(|byte| !byte.is_ascii_whitespace())
}

/// Whether the locator at `at` is that of an `assert` which can be no default argument or member.
fn is_assertion_in_place(text: &[u8], at: usize) -> bool {
    let mut rest = packed(&text[at..]);
    let is_in_result = || {
        let start = memchr::memrchr3(b';', b'{', b'}', &text[..at]).map_or(0, |end| end + 1);
        let head = Vec::from_iter(packed(&text[start..at]).copied());
        let is_variable = head.iter().find(|it| b"(=".contains(it)) == Some(&b'=');
        head.starts_with(b"return(") || (head.starts_with(b"constexpr") && is_variable)
    };
    rest.by_ref().take(END_OF_ASSERTION.len()).eq(END_OF_ASSERTION)
        && (rest.next() == Some(&b';') || is_in_result())
}

#[derive(Default)]
pub(super) struct Names<'a> {
    /// The absolute paths that the code holds as strings.
    pub strings: BTreeSet<&'a [u8]>,
    /// The files that mention a way to learn their callers' names.
    pub locators: BTreeSet<&'a [u8]>,
    /// If there is such a file: each absolute name, in line markers too. It can learn no other.
    pub files: BTreeSet<&'a [u8]>,
}

pub(super) fn names_in(text: &[u8]) -> Names<'_> {
    let in_code = |word| memmem::find_iter(text, word).filter(|&at| !is_marker(line_at(text, at)));
    let mut names = Names::default();
    names.strings.extend(in_code("\"/").map(|at| up_to_quote(&text[at + 1..])));
    for at in LOCATORS.into_iter().flat_map(in_code) {
        let file = file_at(text, at);
        if !is_assertion_in_place(text, at) {
            names.locators.insert(file);
        } else if file.starts_with(b"/") {
            names.strings.insert(file);
        }
    }
    if !names.locators.is_empty() {
        let quoted = memmem::find_iter(text, "\"/");
        names.files.extend(quoted.map(|at| up_to_quote(&text[at + 1..])));
    }
    names
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn line_markers_only_say_which_file_a_line_is_from() {
        let text = b"# 1 \"/w/k.cu\"\n# 1 \"/t/source_location\" 1 3\nint a;\n# 1 \"/t/l.h\"\n\
            f(char *at = __builtin_FILE());\n# 2 \"/w/k.cu\" 2\nchar n[] = \"/w/v.h\", m[] = \"a/b\";";
        assert_eq!(Vec::from_iter(names_in(text).strings), [b"/w/v.h"]);
        assert_eq!(Vec::from_iter(names_in(text).locators), [b"/t/l.h"]);
    }

    #[test]
    fn an_assert_names_its_own_file_unless_it_may_be_a_default_argument() {
        let assertion = "(p ? void (0) : __assert_fail (\"p\"\n# 1 \"/t/l.h\" 3\n, __builtin_FILE (), \
            __builtin_LINE (), __extension__ __PRETTY_FUNCTION__))\n# 1 \"/t/l.h\"\n";
        for (code, counts) in [
            ("void f() { @  ; }", (1, 0)),
            ("int f() { return (@, 1); }", (1, 0)),
            ("int f() { constexpr int n = (1 ? 2 : (@, 1)); }", (1, 0)),
            ("constexpr int f(int n = (@, 1));", (0, 1)),
            ("struct s { int n = (@, 1); };", (0, 1)),
        ] {
            let text = code.replace('@', assertion);
            let names = names_in(text.as_bytes());
            assert_eq!((names.strings.len(), names.locators.len()), counts, "{code}");
        }
    }
}
