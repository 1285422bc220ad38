//! Each case, between processes and within one, in each of the ways to run the cache.

use std::fs;
use std::path::PathBuf;

use jitcache_tests::builder::{Builder, Compiler};
use jitcache_tests::released::Version;
use jitcache_tests::{Rig, Run, need};

use crate::cases::{self, Case, FUNCTIONS};
use crate::{assert_none, folders, on};

on!(usually: nvrtc, pinned_nvrtc, intel, #[ignore = "long suite"] pocl,
    #[ignore = "long suite"] oldest_nvrtc, #[ignore = "long suite"] newest_intel);
on!(inside_a_warm_vendor_cache: nvrtc, #[ignore = "long suite"] pocl);
on!(as_a_layer_alone: intel, #[ignore = "long suite"] pocl);
on!(on_a_poisoned_store: nvrtc, intel, #[ignore = "long suite"] pocl);

fn usually(compiler: &Compiler) {
    let rig = compiler.rig();
    Table::new(compiler, &rig).play(|| Builder::start(&mut rig.cached(compiler.program())));
}

/// Job scripts point these at `/tmp`. Each uncached build warms the cache for the cached one.
fn inside_a_warm_vendor_cache(compiler: &Compiler) {
    let mut rig = compiler.rig();
    let root = rig.root().to_owned();
    rig.set("POCL_CACHE_DIR", &root).set("CUDA_CACHE_PATH", &root).set("TMPDIR", &root);
    rig.unset("POCL_KERNEL_CACHE").unset("CUDA_CACHE_DISABLE");
    let mut table = Table::new(compiler, &rig);
    // PoCL's own cache overlooks that file, so there is no right result to compare with.
    table.cases.retain(|(case, _)| case.name != cases::ASSEMBLED);
    table.play(|| Builder::start(&mut rig.cached(compiler.program())));
}

/// It also meets the entries of a preloaded shim.
fn as_a_layer_alone(compiler: &Compiler) {
    let rig = compiler.rig();
    let mut table = Table::new(compiler, &rig);
    let layer = || {
        let mut command = rig.command(compiler.program());
        Builder::start(command.env("OPENCL_LAYERS", Version::today().shim()))
    };
    let mut first = layer();
    table.stage(0, &mut [&mut first, &mut Builder::start(&mut rig.cached(compiler.program()))]);
    table.stage(1, &mut [&mut layer(), &mut first]);
    assert_none(&table.faults);
}

fn on_a_poisoned_store(compiler: &Compiler) {
    let (released, mut rig) = (need!(Version::released()), compiler.rig());
    rig.daemon.terminate();
    fs::remove_dir_all(rig.store()).unwrap();
    let mut daemon = released.daemon(&rig, &[]);
    let mut table = Table::new(compiler, &rig);
    let old = || Builder::start(&mut released.cached(&rig, compiler.program()));
    table.must_hit = false;
    table.stage(0, &mut [&mut old()]);
    assert_none(&table.faults);
    table.stage(1, &mut [&mut old()]);
    assert!(!table.faults.is_empty(), "the release gave no wrong code, so nothing is poisoned");
    daemon.terminate();

    let _daemon = rig.daemon();
    table.faults.clear();
    table.build_all(1, &mut [&mut Builder::start(&mut rig.cached(compiler.program()))]);
    assert_none(&table.faults);
}

struct Table<'a> {
    compiler: &'a Compiler,
    rig: &'a Rig,
    uncached: Builder,
    /// Each case with the uncached results so far.
    cases: Vec<(&'static Case, Vec<String>)>,
    must_hit: bool,
    faults: Vec<String>,
}

impl<'a> Table<'a> {
    fn new(compiler: &'a Compiler, rig: &'a Rig) -> Self {
        let cases = [cases::CASES, folders::CASES]
            .into_iter()
            .flatten()
            .filter(|case| (case.applies)(compiler));
        let cases = cases.map(|case| (case, Vec::new())).collect();
        let uncached = Builder::start(&mut rig.command(compiler.program()));
        Self { compiler, rig, uncached, cases, must_hit: true, faults: Vec::new() }
    }

    /// One process builds before the change. After it a new one builds, and then the first again.
    fn play(mut self, start: impl Fn() -> Builder) {
        let mut first = start();
        self.stage(0, &mut [&mut first]);
        self.stage(1, &mut [&mut start(), &mut first]);
        assert_none(&self.faults);
    }

    fn folder(&self, index: usize) -> PathBuf {
        self.rig.path(format!("case{index}"))
    }

    /// Runs each case's script, and builds it uncached and in each of `builders`.
    fn stage(&mut self, stage: usize, builders: &mut [&mut Builder]) {
        for index in 0..self.cases.len() {
            let (case, folder) = (self.cases[index].0, self.folder(index));
            fs::create_dir_all(&folder).unwrap();
            let script = FUNCTIONS.to_owned() + case.scripts[stage];
            self.rig.command("sh").args(["-ec", &script]).current_dir(&folder).succeed();
            let (source, options) = self.request(index);
            enter(&mut self.uncached, case, stage, folder);
            let results = &mut self.cases[index].1;
            results.push(self.uncached.build(&source, &options));
            leave(&mut self.uncached, case);
            if results[0] == "failed" || results.get(1) == Some(&results[0]) {
                self.faults.push(format!("{}: it proves nothing, with {results:?}", case.name));
            }
        }
        self.build_all(stage, builders);
    }

    /// All but the first of `builders` must hit.
    fn build_all(&mut self, stage: usize, builders: &mut [&mut Builder]) {
        for (index, (case, results)) in self.cases.iter().enumerate() {
            let ((source, options), expected) = (self.request(index), &results[stage]);
            for (turn, builder) in builders.iter_mut().enumerate() {
                enter(builder, case, stage, self.folder(index));
                let (result, compiled) = builder.counted(self.rig, &source, &options);
                leave(builder, case);
                let name = format!("{}, stage {stage}, process {turn}", case.name);
                // A variable that changed within a process may count with both of its values.
                let may_miss = turn == 0 || result == "failed" || case.variable.is_some();
                if result != *expected {
                    self.faults.push(format!("{name}: WRONG CODE, {result} for {expected}"));
                } else if compiled && self.must_hit && case.hits && !may_miss {
                    let why = self.rig.daemon.explanations();
                    self.faults.push(format!("{name}: no hit: {:?}", why.lines().next()));
                }
            }
        }
    }

    /// No two cases share a key.
    fn request(&self, index: usize) -> (String, String) {
        let case = self.cases[index].0;
        let placed = |text: &str| text.replace("$HERE", self.folder(index).to_str().unwrap());
        let source = self.compiler.source(&placed(case.prelude), &format!("VALUE + {index}000"));
        (source, placed(case.options))
    }
}

fn enter(builder: &mut Builder, case: &Case, stage: usize, folder: PathBuf) {
    let folder = folder.join(case.folders[stage]);
    builder.enter(&folder);
    builder.set("PWD", folder.to_str().filter(|_| case.sets_pwd));
    if let (Some((name, value)), 1) = (case.variable, stage) {
        builder.set(name, Some(value));
    }
}

fn leave(builder: &mut Builder, case: &Case) {
    if let Some((name, _)) = case.variable {
        builder.set(name, None);
    }
}
