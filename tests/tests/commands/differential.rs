//! Random changes, one at a time, with each cached object compared with nvcc's own.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use jitcache_tests::{Rig, Run, need, nvcc};

use crate::{take, with};

/// Each is on or off. The last four exclude one another.
const SWITCHES: [&str; 15] = [
    "a header of both passes",
    "a header of the host pass",
    "a header of one architecture",
    "a header earlier in the search",
    "a link's target",
    "an option",
    "an options file",
    "NVCC_APPEND_FLAGS",
    "CPATH",
    "another host compiler on PATH",
    "the working folder",
    "ccache above",
    "sccache above",
    "ccache below",
    "sccache below",
];
const FIRST_CACHE: usize = 11;

const SOURCE: &str = r#"#include <both.h>
#include <linked.h>
#include <by_variable.h>
#if !defined(__CUDA_ARCH__)
#include "host.h"
int host[] = {HOST, __GNUC__, BY_VARIABLE};
#elif __CUDA_ARCH__ == 900
#include "arch.h"
#else
#define ARCH 0
#endif
#ifndef APPENDED
#define APPENDED 0
#endif
__global__ void k(int *out) {
#ifdef __CUDA_ARCH__
  out[0] = BOTH, out[1] = ARCH, out[2] = LINKED, out[3] = OPTION, out[4] = FILED, out[5] = APPENDED;
#endif
}
"#;

struct Walk {
    rig: Rig,
    nvcc: PathBuf,
    other_host: PathBuf,
    on: [bool; SWITCHES.len()],
}

impl Walk {
    fn is_on(&self, name: &str) -> bool {
        self.on[SWITCHES.iter().position(|it| *it == name).unwrap()]
    }

    fn folder(&self) -> &'static str {
        if self.is_on("the working folder") { "a" } else { "b" }
    }

    fn lay_out(&self) {
        let (rig, folder) = (&self.rig, format!("work/{}", self.folder()));
        let write = |name: &str, text: String| _ = rig.write(format!("{folder}/{name}"), text);
        let number = |switch| u8::from(self.is_on(switch));
        write("k.cu", SOURCE.into());
        write("late/both.h", format!("#define BOTH {}\n", number("a header of both passes")));
        write("host.h", format!("#define HOST {}\n", number("a header of the host pass")));
        write("arch.h", format!("#define ARCH {}\n", number("a header of one architecture")));
        write("options", format!("-DFILED={}\n", number("an options file")));
        write("early/both.h", "#define BOTH 7\n".into());
        for (name, value) in [("linked", "LINKED"), ("by_variable", "BY_VARIABLE")] {
            (0..2).for_each(|it| {
                write(&format!("{name}{it}/{name}.h"), format!("#define {value} {it}\n"))
            });
        }
        let folder = rig.path(folder);
        if !self.is_on("a header earlier in the search") {
            fs::remove_dir_all(folder.join("early")).unwrap();
        }
        relink(format!("linked{}", number("a link's target")), folder.join("link"));
        let below = ["ccache", "sccache"].into_iter().find(|it| self.is_on(&format!("{it} below")));
        let other = self.is_on("another host compiler on PATH").then(|| self.other_host.clone());
        let host = below.and_then(nvcc::tool).or(other).unwrap_or("nothing".into());
        relink(host, rig.path("bin/gcc"));
    }

    /// The other caches start empty, since they may be wrong.
    fn compile(&self, mut command: Command) -> Option<Vec<u8>> {
        let peers = tempfile::tempdir_in(self.rig.root()).unwrap();
        let above = ["ccache", "sccache"].into_iter().find(|it| self.is_on(&format!("{it} above")));
        command.args(above.and_then(nvcc::tool)).arg(&self.nvcc);
        let mut command =
            with(command, "-c k.cu -o k.o -Iearly -Ilate -Ilink --options-file options -w");
        command.args(["80", "90"].map(|it| format!("-gencode=arch=compute_{it},code=sm_{it}")));
        command.arg(format!("-DOPTION={}", u8::from(self.is_on("an option"))));
        command.env("CPATH", format!("by_variable{}", u8::from(self.is_on("CPATH"))));
        command
            .envs(self.is_on("NVCC_APPEND_FLAGS").then_some(("NVCC_APPEND_FLAGS", "-DAPPENDED=1")));
        let own = ["CCACHE_DIR", "SCCACHE_DIR", "SCCACHE_SERVER_UDS"]
            .map(|it| (it, peers.path().join(it)));
        let output = command
            .envs(own.clone())
            .current_dir(self.rig.path("work").join(self.folder()))
            .finish();
        if own[2].1.exists() {
            self.rig.command(nvcc::tool("sccache")?).arg("--stop-server").envs(own).succeed();
        }
        // sccache fails with some releases of nvcc.
        let may_fail = self.is_on("sccache above");
        assert!(output.status.success() || may_fail, "{output}");
        output.status.success().then(|| take(&self.rig, &format!("{}/k.o", self.folder())))
    }

    /// Returns whether nothing was compiled.
    fn step(&mut self, switch: usize) -> bool {
        let was_on = self.on[switch];
        if switch >= FIRST_CACHE {
            self.on[FIRST_CACHE..].fill(false);
        }
        self.on[switch] = !was_on;
        self.lay_out();
        let expected = self.compile(self.rig.command("env"));
        self.rig.take_calls();
        let is_right = self.compile(self.rig.cached("env")) == expected;
        assert!(is_right, "WRONG CODE after a change of {}, at {:?}", SWITCHES[switch], self.on);
        self.rig.take_calls().compiles() == 0
    }
}

fn relink(target: impl AsRef<Path>, link: PathBuf) {
    fs::create_dir_all(link.parent().unwrap()).unwrap();
    let _ = fs::remove_file(&link);
    symlink(target, link).unwrap();
}

/// Changes each of `first` and back, and then takes random steps.
fn walk(nvcc: PathBuf, first: &[usize], steps: usize) {
    let other_host = need!(nvcc::tool("x86_64-conda-linux-gnu-gcc"));
    let mut rig = nvcc::rig();
    let path = format!("{}:/usr/bin:/bin", rig.path("bin").display());
    rig.set("PATH", path);
    let mut walk = Walk { rig, nvcc, other_host, on: Default::default() };
    walk.on[0] = true;
    walk.step(0);
    for &switch in first {
        assert!(
            !walk.step(switch) || switch >= FIRST_CACHE,
            "{} changed nothing",
            SWITCHES[switch]
        );
        walk.on[switch] = false;
        walk.lay_out();
        walk.compile(walk.rig.cached("env"));
        assert_eq!(walk.rig.take_calls().compiles(), 0, "{}", walk.rig.daemon.explanations());
    }
    let seed = std::env::var("JITCACHE_TEST_SEED").map_or(1, |seed| seed.parse().unwrap());
    let mut random = fastrand::Rng::with_seed(seed);
    (0..steps).for_each(|_| _ = walk.step(random.usize(..SWITCHES.len())));
}

#[test]
fn quick() {
    walk(need!(nvcc::newest()), &[1, 2, 7, 9], 2);
}

#[test]
#[ignore = "long suite"]
fn newest() {
    walk(need!(nvcc::newest()), &Vec::from_iter(0..SWITCHES.len()), 25);
}

#[test]
#[ignore = "long suite"]
fn older() {
    walk(need!(nvcc::pinned()), &Vec::from_iter(0..SWITCHES.len()), 25);
}
