//! Whether texts can come to use `__DATE__` or its like, for a compiler that gives no sign of it.
//!
//! A name may stand in a text, or be pasted from pieces that do.

use memchr::memmem;

use super::{
    macros::next_word,
    scan::{is_made_of, spliced},
};

const NAMES: [&str; 3] = ["__DATE__", "__TIME__", "__TIMESTAMP__"];

/// The words of one text that are pieces of those names, outside comments and strings.
#[derive(Debug, PartialEq)]
pub(super) struct Mentions {
    pieces: Vec<&'static str>,
    pastes: bool,
    /// Whether words in a row make three letters of a name.
    spells: bool,
}

impl Mentions {
    pub fn of(text: &[u8]) -> Self {
        let text = spliced(text);
        let (mut rest, mut pieces) = (&text[..], Vec::new());
        let (mut row, mut spells) = ([&b""[..]; 3], false);
        while let Some(word) = next_word(&mut rest) {
            row = [row[1], row[2], word];
            if let [[a], [b], [c]] = row {
                spells |=
                    NAMES.iter().any(|name| memmem::find(name.as_bytes(), &[*a, *b, *c]).is_some());
            }
            if word.len() <= NAMES[2].len() && word.iter().all(|byte| b"_ADEIMPST".contains(byte)) {
                let within = |name: &&'static str| {
                    memmem::find(name.as_bytes(), word).map(|at| &name[at..at + word.len()])
                };
                pieces.extend(NAMES.iter().find_map(within).filter(|it| !pieces.contains(it)));
            }
        }
        let pastes =
            ["##", "%:%:", "??=??="].iter().any(|it| memmem::find(&text, it.as_bytes()).is_some());
        Self { pieces, pastes, spells }
    }
}

fn letters(piece: &str) -> usize {
    piece.bytes().filter(|&byte| byte != b'_').count()
}

/// The first name that the `given` texts and the `headers` may use.
///
/// Any large library has `T`, `I`, `M` and `E` among its words. So single letters count only in a
/// text that has a longer piece too or has them in a row, or in a given one that pastes and has a piece with underscores.
pub(super) fn may_use<'a>(
    given: &'a [Mentions],
    headers: impl Iterator<Item = &'a Mentions>,
) -> Option<&'static str> {
    let (mut pieces, mut pastes) = (Vec::new(), false);
    for (text, is_given) in given.iter().map(|it| (it, true)).chain(headers.map(|it| (it, false))) {
        let is_suspect =
            |piece: &&str| letters(piece) > 1 || (is_given && text.pastes && piece.contains('_'));
        let has_suspect = text.spells || text.pieces.iter().any(is_suspect);
        pieces.extend(text.pieces.iter().filter(|piece| has_suspect || letters(piece) == 0));
        pastes |= text.pastes;
    }
    pieces.sort_unstable();
    pieces.dedup();
    let is_piece = |it: &[u8]| pieces.iter().any(|piece: &&str| piece.as_bytes() == it);
    NAMES
        .into_iter()
        .find(|name| pieces.contains(name) || (pastes && is_made_of(name.as_bytes(), is_piece)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_counts_where_it_can_be_expanded() {
        let library =
            "#define CAT(a, b) a##b\n#define U __\ntemplate <class T, int I, int M, int E> f();";
        for (source, expected) in [
            ("char t[] = __TI\\\nME__;", Some("__TIME__")),
            ("/*\n// */ __DATE__", Some("__DATE__")),
            ("CAT(__TI, ME__)[7]", Some("__TIME__")),
            ("CAT(CAT(U, DATE), U)", Some("__DATE__")),
            ("#define J(a, b, c, d) a##b##c##d\nJ(__T, I, M, E__)", Some("__TIME__")),
            ("int a = 1'0, b = __TIME__[0], c = '\"';", Some("__TIME__")),
            ("auto s = R\"(\")\", t = __TIME__, u = \"\";", Some("__TIME__")),
            ("int x; // __DATE__\n/* __TIME__ */ char *s = \"__DATE__\";", None),
            ("int my__DATE__, __TIME__s;", None),
            ("template <class T, int D, int A, int E> g(); CAT(a, b)", None),
        ] {
            let (given, header) =
                ([Mentions::of(source.as_bytes())], Mentions::of(library.as_bytes()));
            assert_eq!(may_use(&given, [&header].into_iter()), expected, "{source}");
        }
    }
}
