//! The names of files in preprocessed text. Outside its line markers they come from `__FILE__`,
//! whatever the code then does with them.

use std::collections::BTreeSet;

use memchr::memmem;

/// These get a file's name from the compiler itself, in the file that calls them.
const LOCATORS: [&str; 2] = ["__builtin_FILE", "source_location"];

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

/// The strings that start like an absolute path.
pub(super) fn absolute_strings(text: &[u8]) -> BTreeSet<&[u8]> {
    let starts = memmem::find_iter(text, "\"/").filter(|&at| !is_marker(line_at(text, at)));
    starts.map(|at| up_to_quote(&text[at + 1..])).collect()
}

/// The files that mention a way to learn their callers' names.
pub(super) fn files_with_locators(text: &[u8]) -> BTreeSet<&[u8]> {
    let uses = LOCATORS.iter().flat_map(|word| memmem::find_iter(text, word));
    let file = |at: usize| {
        let mut lines = text[..at].rsplit(|&byte| byte == b'\n');
        let marker = lines.find(|line| is_marker(line)).unwrap_or_default();
        up_to_quote(&marker[memchr::memchr(b'"', marker).map_or(0, |at| at + 1)..])
    };
    uses.filter(|&at| !is_marker(line_at(text, at))).map(file).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn line_markers_only_say_which_file_a_line_is_from() {
        let text = b"# 1 \"/w/k.cu\"\n# 1 \"/t/source_location\" 1 3\nint a;\n# 1 \"/t/l.h\"\n\
            f(char *at = __builtin_FILE());\n# 2 \"/w/k.cu\" 2\nchar n[] = \"/w/v.h\", m[] = \"a/b\";";
        assert_eq!(Vec::from_iter(absolute_strings(text)), [b"/w/v.h"]);
        assert_eq!(Vec::from_iter(files_with_locators(text)), [b"/t/l.h"]);
    }
}
