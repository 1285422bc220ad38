//! Which folders' names can be steps in the name of an included file.

use std::collections::HashSet;

use memchr::memmem;

use super::{
    macros::{Macros, Reach, first_line},
    scan::{is_made_of, spliced, words},
};

/// What one text's directives say.
#[derive(Debug, Default)]
pub(super) struct Includes {
    /// Those that stand before a slash.
    words: HashSet<Vec<u8>>,
    /// The lines that leave a name to a macro.
    computed: Vec<Vec<u8>>,
}

impl Includes {
    pub fn of(text: &[u8]) -> Self {
        let mut found = Self::default();
        for line in directives(&spliced(text)) {
            for at in memchr::memchr_iter(b'/', line) {
                let step = line[..at].rsplit(|byte| b"/<\"(".contains(byte)).next();
                found.words.extend(words(step.unwrap_or_default()).map(Vec::from));
            }
            found.computed.extend(computes_name(line).then(|| line.to_vec()));
        }
        found
    }
}

#[derive(Default)]
pub(super) struct IncludeSteps {
    words: HashSet<Vec<u8>>,
    /// What `##` may join, where a macro computes a name.
    pieces: HashSet<Vec<u8>>,
}

impl IncludeSteps {
    /// `macros` gives those of all the texts. It is called only if a name is computed.
    pub fn of<'a>(
        texts: &[&Includes],
        options: &[u8],
        macros: impl FnOnce() -> Vec<&'a Macros>,
    ) -> Self {
        let mut steps = Self::default();
        let computed = Vec::from_iter(texts.iter().flat_map(|it| &it.computed));
        steps.words.extend(texts.iter().flat_map(|it| &it.words).cloned());
        steps.words.extend(words(options).map(Vec::from));
        if !computed.is_empty() {
            let all = macros();
            let reach = Reach::of(computed.iter().map(|it| &it[..]).chain([options]), &all);
            let reached = || reach.texts.iter().flat_map(|text| words(text)).map(Vec::from);
            steps.words.extend(reached());
            steps.pieces.extend(reached().filter(|_| reach.pastes));
        }
        steps
    }

    /// Whether each step of `path` can be one.
    pub fn can_spell(&self, path: &[u8]) -> bool {
        words(path).all(|word| {
            self.words.contains(word) || is_made_of(word, |it| self.pieces.contains(it))
        })
    }
}

/// The lines for the preprocessor, and those that have the assembler read a file.
fn directives(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    let starts_line = |&at: &usize| {
        let before = text[..at].iter().rev().find(|byte| !b" \t".contains(byte));
        before.is_none_or(|byte| b"\n\r/\xbf".contains(byte))
    };
    let marks = memchr::memchr_iter(b'#', text).chain(memmem::find_iter(text, "%:"));
    let starts = marks.filter(starts_line).chain(memmem::find_iter(text, ".inc"));
    starts.map(|at| first_line(&text[at..]))
}

/// Whether a directive leaves a file's name to a macro.
fn computes_name(line: &[u8]) -> bool {
    let first = words(line).next().unwrap_or_default();
    let names_file = |word: &[u8]| {
        let word = word.strip_prefix(b"__has_").or((word == first).then_some(word));
        word.is_some_and(|it| {
            [&b"include"[..], b"import", b"embed"].iter().any(|s| it.starts_with(s))
        })
    };
    words(line).filter(|word| names_file(word)).any(|word| {
        let rest =
            line[word.as_ptr_range().end as usize - line.as_ptr() as usize..].trim_ascii_start();
        let name = rest.strip_prefix(b"(").unwrap_or(rest).trim_ascii_start();
        !matches!(name, [] | [b'"' | b'<' | b')', ..])
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_step_counts_where_a_directive_can_spell_it() {
        for (text, options, expected) in [
            ("#include \"build/v.h\"", "", true),
            ("  # include <../build/v.h>", "", true),
            ("#if HAS(<build/v.h>)", "", true),
            ("#inc\\\nlude \"bu\\\nild/v.h\"", "", true),
            ("#define D build\n#define S(x) #x\n#include S(D/v.h)", "", true),
            ("#define C(a, b) <a##b/v.h>\n#include C(bu, ild)", "", true),
            ("#include NAME", "-DNAME=\"build/v.h\"", true),
            ("asm(\".incbin \\\"build/data\\\"\");", "", true),
            ("#include \"v.h\"\n// see build/v.h\nint build = 4/2;", "", false),
            ("#define D build\n#include \"D/build.h\"", "", false),
        ] {
            let macros = Macros::of(&text.into());
            let steps =
                IncludeSteps::of(&[&Includes::of(text.as_bytes())], options.as_bytes(), || {
                    vec![&macros]
                });
            assert_eq!(steps.can_spell(b"/build"), expected, "{text}");
        }
    }
}
