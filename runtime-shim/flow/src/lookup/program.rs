//! What a process is called in reports. Its arguments may be secret, and are never part of that.

use std::{env, fs, os::unix::process::parent_id, path::Path};

use jitcache_drivers::compilers::commands::Command;
use jitcache_proto::limits::{MAX_LABEL, clip};

/// What starts a compiler for a job, and is none itself.
const GO_BETWEENS: [&str; 8] = ["ninja", "ccache", "hipcc", "icpx", "icx", "env", "gcc", "g++"];
const SHELLS: [&str; 6] = ["sh", "bash", "dash", "zsh", "fish", "tcsh"];

/// This process's name, and that of the job for which it builds.
pub fn names() -> (String, String) {
    let mut words = Vec::from_iter(env::args_os().map(|word| word.to_string_lossy().into_owned()));
    if words.last().is_some_and(|word| word == "--multiprocessing-fork") {
        words = ancestors().next().unwrap_or(words);
    }
    let label = |name: &str| clip(name, MAX_LABEL).to_owned();
    (label(of(&words)), label(&job(words, ancestors())))
}

/// The command lines of this process's parent, and so on.
fn ancestors() -> impl Iterator<Item = Vec<String>> {
    let mut process = None;
    std::iter::from_fn(move || {
        let parent = process.map_or_else(|| Some(parent_id()), parent_of)?;
        process = Some(parent);
        let line = fs::read(format!("/proc/{parent}/cmdline")).ok()?;
        Some(String::from_utf8_lossy(&line).split_terminator('\0').map(Into::into).collect())
    })
}

fn parent_of(process: u32) -> Option<u32> {
    let status = fs::read(format!("/proc/{process}/stat")).ok()?;
    String::from_utf8_lossy(&status).rsplit_once(") ")?.1.split(' ').nth(1)?.parse().ok()
}

/// The nearest process that is no compiler. What a person typed at a prompt is a job, whatever it is.
fn job(own: Vec<String>, ancestors: impl Iterator<Item = Vec<String>>) -> String {
    let mut name = of(&own).to_owned();
    if !only_compiles(&own) {
        return name;
    }
    for words in ancestors {
        let program = of(&words).trim_start_matches('-');
        let first = words.get(1).map(String::as_str);
        match first {
            _ if program == "jitcache" || program.is_empty() => break,
            Some("-c") if SHELLS.contains(&program) => {}
            Some(script) if SHELLS.contains(&program) && !script.starts_with('-') => {
                return base_name(script).to_owned();
            }
            _ if SHELLS.contains(&program) => break,
            _ if only_compiles(&words) => program.clone_into(&mut name),
            _ => return program.to_owned(),
        }
    }
    name
}

fn only_compiles(words: &[String]) -> bool {
    let Some((program, arguments)) = words.split_first() else { return false };
    let bytes = Vec::from_iter(arguments.iter().map(|it| it.as_bytes().to_vec()));
    GO_BETWEENS.contains(&base_name(program))
        || Command::of(program.as_ref(), &bytes).is_some()
        || arguments.first().is_some_and(|it| it.ends_with("/_inductor/compile_worker/__main__.py"))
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
    fn a_compiler_builds_for_the_job_that_started_it() {
        for (chain, expected) in [
            ("solver < make", "solver"),
            (
                "/cuda/cicc a.ii < sh -c x < nvcc -c a.cu < /bin/sh -c y < ninja < python a.py",
                "a.py",
            ),
            ("ptxas a.ptx < python /t/_inductor/compile_worker/__main__.py < python -m b", "b"),
            ("nvcc -c a.cu < sh -c x < make -j < -bash", "make"),
            ("nvcc -c a.cu < bash /secret/build.sh token", "build.sh"),
            ("nvcc -c a.cu < sh -c x < ninja < -bash < sshd", "ninja"),
            ("ptxas a.ptx < nvcc -c a.cu < jitcache run --summary < make", "nvcc"),
        ] {
            let mut lines =
                chain.split(" < ").map(|it| Vec::from_iter(it.split(' ').map(String::from)));
            assert_eq!(job(lines.next().unwrap(), lines), expected);
        }
    }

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
