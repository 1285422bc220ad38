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

/// The names that `text` includes or asks about. `None` stands for one that a macro computes.
pub(super) fn includes(text: &[u8]) -> Vec<Option<Vec<u8>>> {
    let text = spliced(text);
    let mut names = Vec::new();
    for word in ["include", "import", "embed"] {
        for at in memmem::find_iter(&text, word) {
            let blanks = text[..at].iter().rev().take_while(|byte| b" \t\x0b\x0c".contains(byte));
            let before = &text[..at - blanks.count()];
            if ["#", "%:", "??=", "*/", "__has_"].iter().any(|it| before.ends_with(it.as_bytes())) {
                names.push(literal_name(&text[at + word.len()..]));
            }
        }
    }
    names
}

fn literal_name(after: &[u8]) -> Option<Vec<u8>> {
    let after = after.strip_prefix(b"_next").unwrap_or(after).trim_ascii_start();
    let (open, rest) =
        after.strip_prefix(b"(").unwrap_or(after).trim_ascii_start().split_first()?;
    let close = match open {
        b'"' => b'"',
        b'<' => b'>',
        _ => return None,
    };
    let end = memchr::memchr2(close, b'\n', rest)?;
    (rest[end] == close && end > 0).then(|| rest[..end].to_vec())
}

/// Whether options name a file for the compiler to read.
pub(super) fn reads_files(options: &[u8]) -> bool {
    let flags = ["-include", "--include", "-imacros", "--pre-include", "-fmodule", "-mlink", "@"];
    options.split(|byte| byte.is_ascii_whitespace() || b"\"'".contains(byte)).any(|word| {
        flags.iter().any(|flag| word.starts_with(flag.as_bytes()))
            && !word.starts_with(b"--include-path")
    }) || memmem::find(options, b"__has_include").is_some()
}

/// The first macro in `text` whose value is a date or a time.
pub(super) fn time_macro(text: &[u8]) -> Option<&'static str> {
    let text = spliced(text);
    ["__DATE__", "__TIME__", "__TIMESTAMP__"].into_iter().find(|name| {
        memmem::find_iter(&text, name).any(|at| {
            let start = memchr::memrchr2(b'\n', b'\r', &text[..at]).map_or(0, |end| end + 1);
            let line = text[start..at].trim_ascii_start();
            !line.starts_with(b"//") || memmem::find(line, b"*/").is_some()
        })
    })
}

/// Whether `text` can put the name of a file into the code.
pub(super) fn names_files(text: &[u8]) -> bool {
    let text = spliced(text);
    let askers = ["__FILE__", "__BASE_FILE__", "__builtin_FILE", "__builtin_source_location"];
    askers.iter().any(|asker| memmem::find(&text, asker.as_bytes()).is_some())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_an_include_is_found() {
        let named = || vec![Some(b"a.h".to_vec())];
        for (text, expected) in [
            ("#include \"a.h\"", named()),
            (" #\tinclude_next<a.h>\r\n", named()),
            ("#inc\\\r\nlude \"a.h\"", named()),
            ("??=inc??/\nlude \"a.h\"", named()),
            ("%:import \"a.h\"", named()),
            ("#/* a\n comment */ include \"a.h\"", named()),
            ("#if __has_include( \"a.h\" )", named()),
            ("#include NAME(a)", vec![None]),
            ("#include", vec![None]),
            ("int included; // this does not include a thing", vec![]),
        ] {
            assert_eq!(includes(text.as_bytes()), expected, "{text:?}");
        }
    }

    #[test]
    fn options_that_read_files_are_told_from_those_that_only_search() {
        for (options, expected) in [
            ("-O2 -include a.h", true),
            ("--pre-include=a.h", true),
            ("@flags", true),
            ("-I/usr/include --include-path=/a -Duser=a@b", false),
        ] {
            assert_eq!(reads_files(options.as_bytes()), expected, "{options}");
        }
    }

    #[test]
    fn time_macros_count_unless_their_line_is_a_comment() {
        assert_eq!(time_macro(b"char t[] = __TI\\\nME__;"), Some("__TIME__"));
        assert_eq!(time_macro(b"/*\n// */ __DATE__"), Some("__DATE__"));
        assert_eq!(time_macro(b"  // never __DATE__\nint x;"), None);
    }
}
