//! Random changes to a command, one at a time, with each cached result compared with nvcc's own.
//!
//! `JITCACHE_TEST_STEPS` and `JITCACHE_TEST_SEED` set the number of changes, which are shared out
//! among the cores, and where they start.

use std::collections::BTreeSet;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, thread};

use jitcache_tests::{Rig, Run, nvcc};

/// Each has a name, and the values that it can take. It starts with the first.
type Setting = (&'static str, &'static [&'static str]);

const NUMBER: &[&str] = &["0", "1"];

/// These change the code.
const INPUTS: [Setting; 11] = [
    ("a header of both passes", NUMBER),
    ("a header of the host pass", NUMBER),
    ("a header of one architecture", NUMBER),
    ("a header earlier in the search", NUMBER),
    ("a header by way of the source's folder", NUMBER),
    ("a link's target", NUMBER),
    ("an option", NUMBER),
    ("an options file", NUMBER),
    ("NVCC_APPEND_FLAGS", NUMBER),
    ("CPATH", NUMBER),
    ("the mode", &["-c", "-cubin", "-dc", "-ptx"]),
];
/// These do only where the code holds a name.
const PLACES: [Setting; 5] = [
    ("the source", &["p", "p/in ner", "p 2", "p/build"]),
    ("the headers", &["p/inc", "p", "in c", "p/build/inc"]),
    ("the working folder", &["p/build", "p", "b uild", "p 2"]),
    ("the output", &["out", "../other.o", "$WORK/p/build/x", "$WORK/p 2/y z"]),
    ("the toolkit", &["", "link", "copy"]),
];
const NAMING: Setting = (
    "what the source names",
    &[
        "",
        "static __global__ void own(int *out) { *out = 1; } void go() { own<<<1, 1>>>(0); }",
        "namespace { __device__ int own; } __global__ void use() { own++; }",
        "namespace { __global__ void own() {} } void go() { own<<<1, 1>>>(); }",
        "__global__ void name(char *out) { const char all[] = __FILE__; memcpy(out, all, sizeof all); }",
        "__device__ int size = HEADER_NAME;",
        "__device__ auto at(const char *it = __builtin_FILE()) { return it; } __global__ void f(const char **out) { *out = at(); }",
        "__global__ void sure(int *out) { assert(out); }",
        "__global__ void sure(int *out) { NEW_ASSERT(out); }",
    ],
);
/// These need more than a toolkit.
const PEERS: Setting =
    ("the host's tools", &["", "x86_64-conda-linux-gnu-gcc", "ccache", "sccache", "ccache above"]);

/// What `assert` comes to with glibc 2.39.
pub const NEW_ASSERT: &str = "#include <assert.h>\n#define NEW_ASSERT(x) (x ? void() : \
    __assert_fail(#x, __builtin_FILE(), __builtin_LINE(), __extension__ __PRETTY_FUNCTION__))";

const SOURCE: &str = r#"
#include <both.h>
#include <linked.h>
#include <by_variable.h>
#include "inc/beside.h"
#warning loud
#if !defined(__CUDA_ARCH__)
#include <host.h>
int host[] = {HOST, __GNUC__};
#else
#include <arch.h>
#endif
#ifndef APPENDED
#define APPENDED 0
#endif
__global__ void k(int *out) {
#ifdef __CUDA_ARCH__
  out[0] = BOTH, out[1] = ARCH, out[2] = LINKED, out[3] = OPTION, out[4] = FILED, out[5] = APPENDED;
  out[6] = BESIDE, out[7] = BY_VARIABLE;
#endif
}
"#;

/// A result, the files that its list of headers names, and the messages.
type Outcome = (Vec<u8>, BTreeSet<PathBuf>, String);

struct Walk {
    rig: Rig,
    /// The toolkit, and a copy of it.
    toolkits: [PathBuf; 2],
    settings: Vec<(Setting, usize)>,
}

impl Walk {
    fn new(toolkits: [PathBuf; 2], has_peers: bool) -> Self {
        let mut rig = nvcc::rig();
        let path = format!("{}:/usr/bin:/bin", rig.path("bin").display());
        rig.set("PATH", path);
        let all =
            INPUTS.into_iter().chain(PLACES).chain([NAMING]).chain(has_peers.then_some(PEERS));
        Self { rig, toolkits, settings: all.map(|setting| (setting, 0)).collect() }
    }

    fn get(&self, name: &str) -> &'static str {
        self.settings.iter().find(|it| it.0.0 == name).map_or("", |(setting, at)| setting.1[*at])
    }

    fn folder(&self, name: &str) -> PathBuf {
        self.rig.path("work").join(self.get(name))
    }

    /// What was written at other places stays there, and goes stale.
    fn lay_out(&self) {
        let write = |folder: &str, name: &str, text: String| {
            _ = self.rig.write(self.folder(folder).join(name), text);
        };
        let define = |name, setting| format!("#define {name} {}\n", self.get(setting));
        write("the source", "k.cu", format!("{NEW_ASSERT}{SOURCE}{}\n", self.get(NAMING.0)));
        write(
            "the source",
            "inc/beside.h",
            define("BESIDE", "a header by way of the source's folder"),
        );
        let sized = ["enum { HEADER_NAME = sizeof __FILE__ };\n", ""]
            [usize::from(!self.get(NAMING.0).contains("HEADER_NAME"))];
        write("the headers", "both.h", define("BOTH", "a header of both passes") + sized);
        write("the headers", "host.h", define("HOST", "a header of the host pass"));
        write("the headers", "arch.h", define("ARCH", "a header of one architecture"));
        write("the headers", "early/both.h", format!("#define BOTH 7\n{sized}"));
        let headers = self.folder("the headers");
        let options =
            format!("-DFILED={} -I\"{}\"\n", self.get("an options file"), headers.display());
        write("the working folder", "options", options);
        for number in NUMBER {
            write(
                "the headers",
                &format!("linked{number}/linked.h"),
                format!("#define LINKED {number}\n"),
            );
            write(
                "the working folder",
                &format!("variable{number}/by_variable.h"),
                format!("#define BY_VARIABLE {number}\n"),
            );
        }
        if self.get("a header earlier in the search") == "0" {
            fs::remove_dir_all(headers.join("early")).unwrap();
        }
        fs::create_dir_all(self.output().parent().unwrap()).unwrap();
        relink(format!("linked{}", self.get("a link's target")), headers.join("link"));
        relink(&self.toolkits[0], self.rig.path("link"));
        let host = Some(self.get(PEERS.0)).filter(|it| !it.is_empty() && !it.ends_with("above"));
        relink(host.and_then(nvcc::tool).unwrap_or("nothing".into()), self.rig.path("bin/gcc"));
    }

    fn named_output(&self) -> String {
        self.get("the output").replace("$WORK", self.rig.path("work").to_str().unwrap())
    }

    fn output(&self) -> PathBuf {
        self.folder("the working folder").join(self.named_output())
    }

    /// The other caches start empty, since they may be wrong.
    fn compile(&self, mut command: Command) -> Outcome {
        let (peers, here) =
            (tempfile::tempdir_in(self.rig.root()).unwrap(), self.folder("the working folder"));
        let toolkit = match self.get("the toolkit") {
            "link" => self.rig.path("link"),
            other => self.toolkits[usize::from(other == "copy")].clone(),
        };
        command
            .args(self.get(PEERS.0).strip_suffix(" above").and_then(nvcc::tool))
            .arg(toolkit.join("bin/nvcc"));
        command.args([
            self.get("the mode"),
            "-arch=sm_90",
            // Its headers take half the time.
            "-std=c++14",
            "-MD",
            "-MF",
            "list",
            "-o",
            &self.named_output(),
        ]);
        let headers = self.folder("the headers");
        command.arg(self.folder("the source").join("k.cu")).arg("-I").arg(headers.join("early"));
        command.arg("-isystem").arg(headers.join("link")).args(["--options-file", "options"]);
        command.arg(format!("-DOPTION={}", self.get("an option")));
        command.env("CPATH", format!("variable{}", self.get("CPATH")));
        command.envs(
            (self.get("NVCC_APPEND_FLAGS") == "1").then_some(("NVCC_APPEND_FLAGS", "-DAPPENDED=1")),
        );
        let own = ["CCACHE_DIR", "SCCACHE_DIR", "SCCACHE_SERVER_UDS"]
            .map(|it| (it, peers.path().join(it)));
        let output = command.envs(own.clone()).current_dir(&here).finish();
        if own[2].1.exists() {
            self.rig
                .command(nvcc::tool("sccache").unwrap())
                .arg("--stop-server")
                .envs(own)
                .succeed();
        }
        let messages = output.success().stderr;
        if ["-c", "-dc"].contains(&self.get("the mode")) {
            // It has the name of nvcc's temporary file.
            self.rig.command("strip").arg("-g").arg(self.output()).succeed();
        }
        let [result, list] = [self.output(), here.join("list")]
            .map(|path| (fs::read(&path).unwrap(), fs::remove_file(path).unwrap()).0);
        let list = String::from_utf8(list).unwrap().replace("\\\n", "").replace("\\ ", "\0");
        let (target, files) = list.split_once(':').unwrap();
        assert_eq!(target.trim(), self.named_output());
        let real = |file: &str| here.join(file.replace('\0', " ")).canonicalize().expect(file);
        (result, files.split_whitespace().map(real).collect(), messages)
    }

    /// Gives a setting another value. Returns whether nothing was compiled.
    fn step(&mut self, index: usize, value: usize) -> bool {
        self.settings[index].1 = value;
        self.lay_out();
        let expected = self.compile(self.rig.command("env"));
        self.rig.take_calls();
        let cached = self.compile(self.rig.cached("env"));
        let state = Vec::from_iter(self.settings.iter().map(|it| it.1));
        let at = format!("after a change of {}, at {state:?}", self.settings[index].0.0);
        assert!(cached.0 == expected.0, "WRONG CODE {at}");
        assert_eq!((cached.1, cached.2), (expected.1, expected.2), "{at}");
        self.rig.take_calls().compiles() == 0
    }
}

fn relink(target: impl AsRef<Path>, link: PathBuf) {
    fs::create_dir_all(link.parent().unwrap()).unwrap();
    let _ = fs::remove_file(&link);
    symlink(target, link).unwrap();
}

fn top_of(nvcc: &Path) -> PathBuf {
    nvcc.ancestors().nth(2).unwrap().canonicalize().unwrap()
}

/// Each of these changes must compile, and going back must not.
pub fn each_input_counts(nvcc: &Path, inputs: impl IntoIterator<Item = usize>) {
    let mut walk = Walk::new([top_of(nvcc), top_of(nvcc)], false);
    walk.step(INPUTS.len() - 1, 3);
    for index in inputs {
        assert!(!walk.step(index, 1), "{} changed nothing", INPUTS[index].0);
        walk.settings[index].1 = 0;
        walk.lay_out();
        walk.rig.take_calls();
        walk.compile(walk.rig.cached("env"));
        assert_eq!(walk.rig.take_calls().compiles(), 0, "{}", walk.rig.daemon.explanations());
    }
}

/// Half of the changes move something.
pub fn walk(nvcc: &Path, has_peers: bool, steps: u64) {
    let number = |name, usual| env::var(name).map_or(usual, |text: String| text.parse().unwrap());
    let (steps, seed) = (number("JITCACHE_TEST_STEPS", steps), number("JITCACHE_TEST_SEED", 1));
    let (top, scratch) = (top_of(nvcc), tempfile::tempdir().unwrap());
    let copy = scratch.path().join("cuda");
    fs::create_dir(&copy).unwrap();
    let parts =
        ["bin", "include", "nvvm", "targets"].into_iter().filter(|it| top.join(it).exists());
    let script = r#"top=$0 copy=$1; shift; tar -C "$top" --exclude='*.a' --exclude='lib*.so*' -c "$@" | tar -C "$copy" -x"#;
    Command::new("sh").args(["-ec", script]).args([&top, &copy]).args(parts).succeed();
    let cores = thread::available_parallelism().unwrap().get() as u64;
    let walk = |core: u64| {
        let mut random = fastrand::Rng::with_seed(seed * cores + core);
        let (mut walk, mut moves) = (Walk::new([top.clone(), copy.clone()], has_peers), Vec::new());
        for _ in 0..steps.div_ceil(cores) {
            let index = match random.u8(..8) {
                ..4 => INPUTS.len() + random.usize(..PLACES.len()),
                4 => INPUTS.len() + PLACES.len(),
                _ => random.usize(..walk.settings.len()),
            };
            let ((_, values), now) = walk.settings[index];
            let is_hit = walk.step(index, (now + random.usize(1..values.len())) % values.len());
            moves
                .extend(PLACES.iter().any(|it| it.0 == walk.settings[index].0.0).then_some(is_hit));
        }
        moves
    };
    let moves = thread::scope(|scope| {
        let all = Vec::from_iter((0..cores).map(|core| scope.spawn(move || walk(core))));
        Vec::from_iter(all.into_iter().flat_map(|it| it.join().unwrap()))
    });
    let hits = moves.iter().filter(|is_hit| **is_hit).count();
    println!(
        "{} changes were right. {hits} of {} moves hit.",
        steps.next_multiple_of(cores),
        moves.len()
    );
    assert_ne!(hits, 0);
}
