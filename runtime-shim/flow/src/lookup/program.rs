//! What a process is called in reports. Its arguments may be secret, and are never part of that.

use std::{env, fs, os::unix::process::parent_id, path::Path};

use jitcache_proto::limits::{MAX_LABEL, clip};

pub fn name() -> String {
    let mut words = Vec::from_iter(env::args_os().map(|word| word.to_string_lossy().into_owned()));
    if words.last().is_some_and(|word| word == "--multiprocessing-fork")
        && let Ok(parents) = fs::read(format!("/proc/{}/cmdline", parent_id()))
    {
        words = String::from_utf8_lossy(&parents).split('\0').map(Into::into).collect();
    }
    clip(of(&words), MAX_LABEL).to_owned()
}

fn of(words: &[String]) -> &str {
    let Some((first, arguments)) = words.split_first() else { return "" };
    let program = base_name(first);
    let family = program.split(|c: char| c.is_ascii_digit()).next();
    let is_python = matches!(family, Some("python" | "pypy"));
    // A worker of `jitcache prewarm` bears the name of the program that it builds for.
    let is_worker = arguments.starts_with(&["prewarm".into(), "--worker".into()]);
    (is_python && !is_worker).then(|| script(arguments)).flatten().unwrap_or(program)
}

/// The script or the module that Python runs with these arguments.
fn script(arguments: &[String]) -> Option<&str> {
    let mut words = arguments.iter().map(String::as_str);
    while let Some(word) = words.next() {
        let letters = match word.strip_prefix('-') {
            None => return Some(base_name(word)),
            Some("") => return None,
            Some("-") => return words.next().map(base_name),
            Some("-check-hash-based-pycs") => "X",
            Some(long) if long.starts_with('-') => continue,
            Some(letters) => letters,
        };
        let Some(at) = letters.find(['c', 'm', 'Q', 'W', 'X']) else { continue };
        let value = Some(&letters[at + 1..]).filter(|it| !it.is_empty()).or_else(|| words.next());
        match &letters[at..=at] {
            "c" => return None,
            "m" => return value,
            _ => {}
        }
    }
    None
}

fn base_name(path: &str) -> &str {
    Path::new(path).file_name().and_then(|name| name.to_str()).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn python_is_named_by_its_script_or_module_and_never_by_arguments() {
        for (command, expected) in [
            ("/opt/solver train.py", "solver"),
            ("python-config train.py", "python-config"),
            ("/env/bin/python3.13t -u /secret/train.py --token x", "train.py"),
            ("python -W ignore -Xutf8 -X dev --check-hash-based-pycs never a.py", "a.py"),
            ("python -um torch.distributed.run train.py", "torch.distributed.run"),
            ("pypy3 -mpytest x", "pytest"),
            ("python -- -a.py x", "-a.py"),
            ("python3 -uc print(1) secret", "python3"),
            ("python - secret", "python"),
            ("python -m", "python"),
        ] {
            assert_eq!(of(&Vec::from_iter(command.split(' ').map(String::from))), expected);
        }
    }
}
