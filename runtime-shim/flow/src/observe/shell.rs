//! What a shell adds to the line that it is given. It takes that from `environ`, out of sight.

use crate::{Bypass, Observations, Reason, environ::value_of};

/// nvcc sets this itself, and names its compiler by it.
const NVCCS_OWN: &str = "CICC_PATH";

/// The line, if these are a shell's arguments.
pub(super) fn line_in<'a>(arguments: &[&'a [u8]]) -> Option<&'a [u8]> {
    let (program, rest) = arguments.split_first()?;
    let is_shell = program.ends_with(b"sh") && rest.first() == Some(&&b"-c"[..]);
    rest.last().copied().filter(|_| is_shell)
}

/// Notes what decides the meaning of `line`, or refuses it.
pub(super) fn observe(line: &[u8], seen: &mut Observations) -> Result<(), Bypass> {
    let hidden = |what: &str| Err(Reason::HiddenInput.because(format!("the shell expands {what}")));
    if let Some(word) = first_expansion(line) {
        return hidden(&String::from_utf8_lossy(word));
    }
    // bash takes functions and options from variables.
    let program = String::from_utf8_lossy(line.split(|&byte| byte == b' ').next().unwrap_or(line));
    let program = program.replace('"', "");
    for name in ["%%", "()"].map(|end| format!("BASH_FUNC_{program}{end}")) {
        if value_of(name.as_ref()).is_some() {
            return hidden(&format!("the function {program}"));
        } else if !program.contains('/') {
            seen.variable(name.as_ref());
        }
    }
    [NVCCS_OWN, "SHELLOPTS", "BASHOPTS"].iter().for_each(|name| seen.variable(name.as_ref()));
    Ok(())
}

/// The first variable, command or home folder that the shell would put into `line`. Patterns are
/// not among them: the hooks see it list their folders.
fn first_expansion(line: &[u8]) -> Option<&[u8]> {
    let (mut quote, mut at) = (None, 0);
    while let Some(&byte) = line.get(at) {
        let rest = &line[at..];
        let expands = match (quote, byte) {
            (Some(open), _) if open == byte => quote.take().is_none(),
            (Some(b'\''), _) => false,
            (None, b'\'' | b'"') => quote.replace(byte).is_some(),
            (_, b'\\') => {
                at += 1;
                false
            }
            (None, b'~') => line[..at].last().is_none_or(|before| b" \t\n=:<>".contains(before)),
            (_, b'$') => !rest[1..].starts_with(format!("{NVCCS_OWN}/").as_bytes()),
            (_, other) => other == b'`',
        };
        if expands {
            return rest.split(|byte| b" \"".contains(byte)).next();
        }
        at += 1;
    }
    None
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_what_the_shell_would_expand_is_found() {
        for (line, expected) in [
            (r#""$CICC_PATH/cicc" "-DA=\$B" '$C' "~/d" e~f \~ "it's""#, None),
            ("gcc -isystem ~/inc", Some("~/inc")),
            ("gcc --sysroot=~root", Some("~root")),
            (r#"gcc "it's $PWD""#, Some("$PWD")),
            ("gcc -DA=$RANDOM", Some("$RANDOM")),
            ("gcc $(date)", Some("$(date)")),
            (r#"gcc "`date`""#, Some("`date`")),
        ] {
            assert_eq!(super::first_expansion(line.as_bytes()), expected.map(str::as_bytes));
        }
    }
}
