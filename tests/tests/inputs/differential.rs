//! Random changes, one at a time, with each cached result compared with the compiler's own.

use std::collections::BTreeSet;

use jitcache_tests::builder::{Builder, Compiler};
use jitcache_tests::released::Version;
use jitcache_tests::{Rig, need};

use crate::tree::Tree;
use crate::{assert_none, on};

on!(quick: nvrtc, intel, pocl, hiprtc, rusticl);
on!(finds_the_faults_of_the_release: nvrtc, #[ignore = "long suite"] intel);

const STEPS_PER_TREE: u64 = 50;

fn quick(compiler: &Compiler) {
    let steps = match compiler {
        Compiler::Nvrtc(_) => 150,
        Compiler::Intel(_) => 100,
        Compiler::Pocl(_) | Compiler::Hiprtc(_) | Compiler::Rusticl(_) => 12,
    };
    assert_none(&walk(compiler, &Version::today(), steps));
}

macro_rules! long {
    ($($compiler:ident: $steps:literal,)*) => {
        const _: () = assert!(0 $(+ $steps)* >= 10_000);
        mod long {$(
            #[test]
            #[ignore = "long suite"]
            fn $compiler() {
                use super::*;
                assert_none(&walk(&need!(Compiler::$compiler()), &Version::today(), $steps));
            }
        )*}
    };
}

// The slower a compiler, the fewer steps it gets.
long! {
    nvrtc: 5000,
    oldest_nvrtc: 700,
    intel: 2000,
    newest_intel: 2000,
    oldest_pocl: 150,
    newest_pocl: 150,
    hiprtc: 150,
    rusticl: 150,
}

fn finds_the_faults_of_the_release(compiler: &Compiler) {
    let released = need!(Version::released());
    let is_wrong = |seed| {
        let rig = rig_of(compiler, &released);
        let fault = Walk::new(compiler, &released, &rig).through(seed, STEPS_PER_TREE).err();
        fault.inspect(|fault| println!("{fault}")).is_some_and(|it| it.contains("WRONG CODE"))
    };
    assert!((0..40).any(is_wrong));
}

fn rig_of(compiler: &Compiler, version: &Version) -> Rig {
    let mut rig = compiler.rig();
    rig.daemon.terminate();
    std::fs::remove_dir_all(rig.store()).unwrap();
    rig.daemon = version.daemon(&rig, &[]);
    rig
}

/// Returns the first fault in each tree.
fn walk(compiler: &Compiler, version: &Version, steps: u64) -> Vec<String> {
    let rig = rig_of(compiler, version);
    let mut walk = Walk::new(compiler, version, &rig);
    let trees = 0..steps.div_ceil(STEPS_PER_TREE);
    let through =
        |tree| walk.through(jitcache_tests::seed() + tree, steps.min(STEPS_PER_TREE)).err();
    // A run that is cut short has still named its faults.
    let faults: Vec<_> = trees.filter_map(through).inspect(|fault| println!("{fault}")).collect();
    let (hits, results) = (walk.hits, walk.results.len());
    println!("{steps} steps: {hits} hit after a change, {results} different results");
    assert!(!faults.is_empty() || (hits > 0 && results > 1), "the steps prove nothing");
    faults
}

struct Walk<'a> {
    compiler: &'a Compiler,
    version: &'a Version,
    rig: &'a Rig,
    uncached: Builder,
    hits: u64,
    results: BTreeSet<String>,
}

impl<'a> Walk<'a> {
    fn new(compiler: &'a Compiler, version: &'a Version, rig: &'a Rig) -> Self {
        let uncached = Builder::start(&mut rig.command(compiler.program()));
        Self { compiler, version, rig, uncached, hits: 0, results: BTreeSet::new() }
    }

    /// Two processes take turns at random, and now and then one is replaced by a new one.
    fn through(&mut self, seed: u64, steps: u64) -> Result<(), String> {
        let mut tree = Tree::new(self.compiler, self.rig.path(format!("tree{seed}")), seed);
        let mut random = fastrand::Rng::with_seed(!seed);
        let mut builders = [(); 2].map(|()| self.start(&tree));
        let mut history = Vec::new();
        for step in 0..steps {
            if step > 0 {
                history.push(tree.change());
            }
            // PoCL 3.1 keeps a value once it has read one, so each process would need its own oracle.
            let is_sticky = matches!(self.compiler, Compiler::Pocl(it) if it.prefix.is_none());
            if is_sticky && history.last().is_none_or(|change| change.starts_with("set ")) {
                self.uncached = Builder::start(&mut self.rig.command(self.compiler.program()));
                builders = [(); 2].map(|()| self.start(&tree));
            }
            let turn = random.usize(..2);
            if random.u8(..16) == 0 {
                builders[turn] = self.start(&tree);
                history.push("start a new process".into());
            }
            let (source, options) = (tree.source(self.compiler), &tree.options);
            let rig = self.rig;
            let build = |builder: &mut Builder| {
                builder.enter(&tree.folder);
                tree.variables.iter().for_each(|(name, value)| builder.set(name, *value));
                builder.counted(rig, &source, options)
            };
            let fault = |what: String| {
                let (history, why) = (history.join("\n  "), rig.daemon.explanations());
                let why = why.lines().next().unwrap_or_default();
                Err(format!(
                    "seed {seed}, step {step}: {what} ({why})\n  {history}\n  with {options}"
                ))
            };

            let (expected, _) = build(&mut self.uncached);
            let (result, compiled) = build(&mut builders[turn]);
            if result != expected {
                return fault(format!("WRONG CODE, {result} for {expected}"));
            }
            // A variable that changed within a process may count with both of its values.
            let again = if tree.has_set_variables { turn } else { random.usize(..2) };
            let (repeated, recompiled) = build(&mut builders[again]);
            if repeated != expected {
                return fault(format!("WRONG CODE when unchanged, {repeated} for {expected}"));
            }
            if recompiled && expected != "failed" && tree.must_hit() {
                return fault("an unchanged build did not hit".into());
            }
            self.hits += u64::from(!compiled);
            self.results.insert(expected);
        }
        Ok(())
    }

    fn start(&self, tree: &Tree) -> Builder {
        let mut command = self.version.cached(self.rig, self.compiler.program());
        command.envs(tree.variables.iter().filter_map(|(name, value)| Some((name, (*value)?))));
        if tree.is_in_vendor_cache {
            command.envs(["CUDA_CACHE_PATH", "POCL_CACHE_DIR"].map(|name| (name, self.rig.root())));
        }
        Builder::start(command.current_dir(&tree.folder).env("PWD", &tree.folder))
    }
}
