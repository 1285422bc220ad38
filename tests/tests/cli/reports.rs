//! `ls`, `show`, `rm`, `clear`, `verify` and the manual, on entries of known content.

use std::fs;
use std::process::Stdio;

use jitcache_client::{Artifact, Client};
use jitcache_proto::Digest;
use jitcache_proto::v1::{
    Bypass, Dependency, Description, Entry, Field, Kind, ReportBypassRequest,
};
use jitcache_tests::{Run, Sandbox, files_under};
use serde_json::{Value, json};

fn entry(name: &str) -> Entry {
    let field = |field: &str, summary: &str| Field {
        name: field.into(),
        digest: Digest::of(summary.as_bytes()).to_bytes(),
        summary: summary.into(),
    };
    let fields = vec![field("backend", "opencl/build"), field("inputs", name)];
    Entry {
        description: Some(Description { key_format: 1, fields }),
        format: "zebin".into(),
        build_micros: 2_500_000,
        program: name.into(),
        ..Entry::default()
    }
}

fn client(sandbox: &Sandbox) -> Client {
    Client::new(sandbox.endpoint().parse().unwrap())
}

/// Returns the key.
fn put(sandbox: &Sandbox, entry: Entry, size: usize) -> String {
    let key = entry.description.as_ref().unwrap().key().to_string();
    client(sandbox).put(entry, &Artifact::new(vec![7; size])).unwrap();
    key
}

#[track_caller]
fn report(sandbox: &Sandbox, arguments: &[&str]) -> Value {
    sandbox.jitcache(arguments).arg("--json").succeed().json()
}

fn programs(sandbox: &Sandbox) -> Vec<String> {
    let listed = report(sandbox, &["ls", "--sort", "size"]);
    listed.as_array().unwrap().iter().map(|one| one["program"].as_str().unwrap().into()).collect()
}

#[test]
fn ls_and_show_describe_an_entry() {
    let sandbox = Sandbox::new();
    let _daemon = sandbox.daemon();
    assert_eq!(report(&sandbox, &["ls"]), json!([]));
    let absent = Dependency { path: "include/a.h".into(), state: 2, ..Dependency::default() };
    let key = put(&sandbox, Entry { dependencies: vec![absent], ..entry("solver") }, 3072);
    put(&sandbox, entry("larger"), 4000);
    assert_eq!(programs(&sandbox), ["larger", "solver"]);

    let text = sandbox.jitcache(&["ls", &key[..8]]).succeed().stdout;
    let [_, row] = text.lines().collect::<Vec<_>>()[..] else { panic!("{text}") };
    let cells: Vec<_> = row.split("  ").map(str::trim).filter(|cell| !cell.is_empty()).collect();
    assert_eq!(cells[..6], [&key[..12], "opencl/build", "zebin", "3.0 KiB", "2.5 s", "0"]);

    let shown = &report(&sandbox, &["show", &key[..12].to_uppercase()])[0];
    assert_eq!([&shown["key"], &shown["bytes"]], [&json!(key), &json!(3072)]);
    assert_eq!(shown["digest"], Digest::of(&[7; 3072]).to_string());
    assert_eq!(shown["fields"][1]["summary"], "solver");
    let text = sandbox.jitcache(&["show", &key]).succeed().stdout;
    assert!(text.contains("absent  include/a.h") && text.contains("binary, 3.0 KiB"), "{text}");
}

#[test]
fn rm_removes_all_of_its_keys_or_none() {
    let sandbox = Sandbox::new();
    let _daemon = sandbox.daemon();
    let keys: Vec<_> = (1..=17).map(|n| put(&sandbox, entry(&n.to_string()), n)).collect();
    let mut digits = keys.iter().map(|key| &key[..1]);
    let shared = digits.find(|digit| keys.iter().filter(|k| k.starts_with(digit)).count() > 1);
    for (other, code, message) in [
        (shared.unwrap(), 1, "give more digits"),
        ("000000000000", 1, "no key starts with 000000000000"),
        ("", 2, "hexadecimal digits"),
        ("kernel", 2, "hexadecimal digits"),
    ] {
        let output = sandbox.jitcache(&["rm", &keys[0], other]).finish();
        assert!(output.status.code() == Some(code) && output.stderr.contains(message), "{output}");
    }
    assert_eq!(programs(&sandbox).len(), 17);
    assert_eq!(report(&sandbox, &["rm", &keys[16], &keys[16][..12], &keys[15]])["entries"], 2);
    assert_eq!(programs(&sandbox)[0], "15");
}

#[test]
fn clear_can_keep_recordings() {
    let sandbox = Sandbox::new();
    let _daemon = sandbox.daemon();
    put(&sandbox, entry("built"), 10);
    put(&sandbox, Entry { kind: Kind::Recording.into(), ..entry("recorded") }, 10);
    assert_eq!(report(&sandbox, &["clear", "--binaries"])["entries"], 1);
    assert_eq!(programs(&sandbox), ["recorded"]);
    assert!(sandbox.jitcache(&["clear"]).succeed().stdout.starts_with("Removed 1 entry, "));
    assert_eq!(report(&sandbox, &["stats"])["entries"], 0);
}

#[test]
fn verify_removes_only_what_is_damaged() {
    let sandbox = Sandbox::new();
    let _daemon = sandbox.daemon();
    put(&sandbox, entry("sound"), 2 << 20);
    put(&sandbox, entry("damaged"), 3 << 20);
    assert!(sandbox.jitcache(&["verify"]).succeed().stdout.ends_with("Nothing is damaged.\n"));
    let mut files = files_under(&sandbox.store()).into_iter();
    let file = files.find(|file| fs::metadata(file).unwrap().len() == 3 << 20).unwrap();
    fs::remove_file(&file).and_then(|()| fs::write(&file, vec![8; 3 << 20])).unwrap();
    let verified = report(&sandbox, &["verify"]);
    assert_eq!([&verified["checked_entries"], &verified["removed_entries"]], [2, 1]);
    assert_eq!(programs(&sandbox), ["sound"]);
}

#[test]
fn hostile_text_stays_text() {
    let sandbox = Sandbox::new();
    let _daemon = sandbox.daemon();
    let hostile = "a\x1b]0;title\x07\r\u{9b}2J\u{202e}\x7f\nz";
    let key = put(&sandbox, entry(hostile), 10);
    let bypass = Some(Bypass { reason: "test".into(), detail: hostile.into(), micros: 0 });
    let request = ReportBypassRequest {
        bypass,
        backend: hostile.into(),
        program: hostile.into(),
        run: hostile.into(),
    };
    client(&sandbox).report_bypass(request).unwrap();
    for command in [&["ls"][..], &["show", &key], &["why"]] {
        let text = sandbox.jitcache(command).succeed().stdout;
        let json = sandbox.jitcache(command).arg("--json").succeed();
        assert!(text.contains(r"a\u{1b}]0;title\u{7}\r\u{9b}2J\u{202e}\u{7f}\nz"), "{text}");
        assert!((text + &json.stdout).chars().all(|c| c == '\n' || matches!(c, ' '..='~')));
        assert_eq!(json.json()[0]["program"], hostile);
    }
}

#[test]
fn a_closed_pipe_is_quiet_and_a_full_disk_is_not() {
    let sandbox = Sandbox::new();
    let _daemon = sandbox.daemon();
    for command in [&["ls"][..], &["stats", "--json"], &["env"], &["completions", "bash"]] {
        let into = |stdout: Stdio| sandbox.jitcache(command).stdout(stdout).output().unwrap();
        let closed = into(std::io::pipe().unwrap().1.into());
        assert_eq!((closed.status.code(), &*closed.stderr), (Some(0), &b""[..]));
        let full = into(fs::File::create("/dev/full").unwrap().into());
        assert_eq!(full.status.code(), Some(1));
        assert!(full.stderr.starts_with(b"jitcache: cannot write to standard output: No space"));
    }
}

#[test]
fn a_report_names_the_daemon_that_is_missing() {
    let sandbox = Sandbox::new();
    let output = sandbox.jitcache(&["ls"]).finish();
    assert_eq!(output.status.code(), Some(1));
    assert!(output.stderr.contains(&format!("no daemon answers at {}", sandbox.endpoint())));
    assert_eq!(report(&sandbox, &["stop"])["stopped"], false);
}

#[test]
fn bash_completes_commands_and_flags() {
    let sandbox = Sandbox::new();
    let script = sandbox.jitcache(&["completions", "bash"]).succeed().stdout;
    for (words, offered) in [("st", "stats stop\n"), ("clear --bi", "--binaries\n")] {
        let press_tab = format!(
            r#"{script}
            COMP_WORDS=(jitcache {words}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
            _jitcache jitcache "${{COMP_WORDS[-1]}}" "${{COMP_WORDS[-2]}}"; echo "${{COMPREPLY[*]}}""#
        );
        assert_eq!(
            sandbox.command("bash").arg(sandbox.write("tab", press_tab)).succeed().stdout,
            offered
        );
    }
}

#[test]
fn every_command_and_flag_has_a_manual_page_and_is_in_the_docs() {
    let sandbox = Sandbox::new();
    sandbox.jitcache(&["man", "pages"]).succeed();
    let docs = files_under(&jitcache_tests::product::checkout().join("docs"));
    let docs: String = docs.iter().filter_map(|page| fs::read_to_string(page).ok()).collect();
    let help = sandbox.jitcache(&["--help"]).succeed().stdout;
    let listed = help.split("\n\n").find_map(|part| part.strip_prefix("Commands:\n")).unwrap();
    let names = listed.lines().filter_map(|line| line[2..].split(' ').next());
    for name in names.filter(|name| !["", "help"].contains(name)) {
        let page =
            fs::read_to_string(sandbox.path(format!("work/pages/jitcache-{name}.1"))).unwrap();
        assert!(docs.contains(&format!("`jitcache {name}")), "the docs lack {name}");
        let help = sandbox.jitcache(&[name, "-h"]).succeed().stdout;
        let words = help.split(|c: char| !c.is_ascii_alphanumeric() && c != '-');
        for flag in words.filter(|word| word.starts_with("--") && word.len() > 2) {
            assert!(page.contains(&flag.replace('-', r"\-")), "the page of {name} lacks {flag}");
            assert!(docs.contains(flag), "the docs lack {name} {flag}");
        }
    }
}
