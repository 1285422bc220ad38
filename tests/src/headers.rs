//! The scenarios for builds that include files, which every compiler of source must pass.

use std::fs::{self, File};
use std::os::unix::fs::symlink;
use std::process::Command;

use crate::{Rig, Stall};

/// A backend's part in the scenarios.
pub trait Compiler {
    /// A fresh rig, with the backend's counter.
    fn rig(&self) -> Rig;

    /// `jitcache run` of a program that compiles `prelude`, then a kernel that stores the macro
    /// `VALUE`. What it prints must contain that number in decimal.
    fn command(&self, rig: &Rig, prelude: &str, options: &[String]) -> Command;
}

/// Makes the module `$name`, with a test for each scenario, or for those that follow. `$compiler` is
/// an `Option<impl Compiler>`, evaluated with the enclosing module's names.
#[macro_export]
macro_rules! header_tests {
    ($(#[$attribute:meta])? $name:ident, $compiler:expr) => {
        $crate::header_tests!($(#[$attribute])? $name, $compiler,
            edited_header edited_nested_header shadowing_header changed_link folder_created_later
            header_in_working_folder relative_folder computed_include tested_for_header
            removed_header time_macros changed_during_build waiter_with_other_headers base_folder);
    };
    ($name:ident, $compiler:expr, $($scenario:ident)+) => {
        $crate::header_tests!(#[cfg(test)] $name, $compiler, $($scenario)+);
    };
    (#[$attribute:meta] $name:ident, $compiler:expr, $($scenario:ident)+) => {
        mod $name {
            use super::*;
            $(#[test]
            #[$attribute]
            fn $scenario() {
                let compiler = $crate::need!($compiler);
                $crate::headers::$scenario($crate::headers::Scene::new(&compiler));
            })+
        }
    };
}

const OLD: u32 = 611_953;
const NEW: u32 = 742_871;

/// A rig, and the build that a scenario repeats in it. Paths start at the sandbox's root.
pub struct Scene<'a> {
    compiler: &'a dyn Compiler,
    rig: Rig,
    prelude: &'static str,
    options: Vec<String>,
    working_folder: &'static str,
}

impl<'a> Scene<'a> {
    pub fn new(compiler: &'a dyn Compiler) -> Self {
        let (rig, prelude) = (compiler.rig(), "#include \"value.h\"\n");
        Self { compiler, rig, prelude, options: Vec::new(), working_folder: "work" }
    }

    fn search(&mut self, folders: &[&str]) {
        let option = |folder| format!("-I{}", self.rig.path(folder).display());
        self.options = folders.iter().map(option).collect();
    }

    /// Every version of a header has one size and one modification time.
    fn define(&self, path: &str, value: u32) {
        let path = self.rig.write(path, format!("#define VALUE {value}\n"));
        let time = std::time::UNIX_EPOCH + std::time::Duration::from_secs(1_600_000_000);
        File::open(path).unwrap().set_modified(time).unwrap();
    }

    fn remove(&self, path: &str) {
        fs::remove_file(self.rig.path(path)).unwrap();
    }

    fn link(&self, path: &str, target: &str) {
        symlink(target, self.rig.path("new-link")).unwrap();
        fs::rename(self.rig.path("new-link"), self.rig.path(path)).unwrap();
    }

    fn command(&self) -> Command {
        let mut command = self.compiler.command(&self.rig, self.prelude, &self.options);
        command.current_dir(self.rig.path(self.working_folder));
        command
    }

    #[track_caller]
    fn misses(&self, value: u32) {
        assert_computed(&self.rig.miss(&mut self.command()), value);
    }

    #[track_caller]
    fn hits(&self, value: u32) {
        assert_computed(&self.rig.hit(&mut self.command()), value);
    }

    /// `change` must give the new result, and `undo` the old one again without a compile.
    #[track_caller]
    fn notices(mut self, change: impl FnOnce(&mut Self), undo: impl FnOnce(&mut Self)) {
        self.misses(OLD);
        change(&mut self);
        self.misses(NEW);
        self.hits(NEW);
        undo(&mut self);
        self.hits(OLD);
    }

    #[track_caller]
    fn assert_bypassed(&self) {
        let counters = self.rig.daemon.stats().counters.unwrap_or_default();
        assert!(!counters.bypasses.is_empty(), "no reason was recorded: {counters:?}");
    }
}

#[track_caller]
fn assert_computed(output: &str, value: u32) {
    assert!(output.contains(&value.to_string()), "{value} was expected:\n{output}");
}

pub fn edited_header(mut scene: Scene) {
    scene.search(&["include"]);
    scene.define("include/value.h", OLD);
    scene.notices(|s| s.define("include/value.h", NEW), |s| s.define("include/value.h", OLD));
}

pub fn edited_nested_header(mut scene: Scene) {
    scene.search(&["include"]);
    scene.rig.write("include/value.h", "#include \"../deep/inner.h\"\n");
    scene.define("deep/inner.h", OLD);
    scene.notices(|s| s.define("deep/inner.h", NEW), |s| s.define("deep/inner.h", OLD));
}

pub fn shadowing_header(mut scene: Scene) {
    scene.search(&["first", "second"]);
    scene.define("first/unrelated.h", 0);
    scene.define("second/value.h", OLD);
    scene.notices(|s| s.define("first/value.h", NEW), |s| s.remove("first/value.h"));
}

pub fn changed_link(mut scene: Scene) {
    scene.search(&["include"]);
    scene.define("include/old.h", OLD);
    scene.define("include/new.h", NEW);
    scene.link("include/value.h", "old.h");
    scene.notices(|s| s.link("include/value.h", "new.h"), |s| s.link("include/value.h", "old.h"));
}

pub fn folder_created_later(mut scene: Scene) {
    scene.search(&["first", "second"]);
    scene.define("second/value.h", OLD);
    let undo = |s: &mut Scene| fs::remove_dir_all(s.rig.path("first")).unwrap();
    scene.notices(|s| s.define("first/value.h", NEW), undo);
}

pub fn header_in_working_folder(scene: Scene) {
    scene.define("work/value.h", OLD);
    scene.define("elsewhere/value.h", NEW);
    scene.notices(|s| s.working_folder = "elsewhere", |s| s.working_folder = "work");
}

pub fn relative_folder(mut scene: Scene) {
    scene.options = vec!["-Iinclude".into()];
    scene.define("work/include/value.h", OLD);
    scene.define("elsewhere/include/value.h", NEW);
    scene.define("copy/include/value.h", OLD);
    scene.notices(|s| s.working_folder = "elsewhere", |s| s.working_folder = "copy");
}

pub fn computed_include(mut scene: Scene) {
    scene.prelude = "#define TEXT(x) #x\n#define NAME(x) TEXT(x.h)\n#include NAME(value)\n";
    edited_header(scene);
}

pub fn tested_for_header(mut scene: Scene) {
    scene.prelude = "#if __has_include(\"flag.h\")\n#define VALUE 742871\n\
                     #else\n#define VALUE 611953\n#endif\n";
    scene.search(&["include"]);
    scene.define("include/unrelated.h", 0);
    scene.notices(|s| s.define("include/flag.h", 0), |s| s.remove("include/flag.h"));
}

pub fn removed_header(mut scene: Scene) {
    scene.search(&["first", "second"]);
    scene.define("first/value.h", OLD);
    scene.define("second/value.h", NEW);
    scene.notices(|s| s.remove("first/value.h"), |s| s.define("first/value.h", OLD));
}

/// In the source, in a header and in an option.
pub fn time_macros(mut scene: Scene) {
    let twice = |scene: &Scene| (0..2).for_each(|_| scene.misses(OLD));
    scene.prelude = "#define VALUE (611953 + (__TIME__[0] == '?'))\n";
    twice(&scene);
    scene.assert_bypassed();

    scene.prelude = "#include \"value.h\"\n";
    scene.search(&["include"]);
    scene.rig.write("include/value.h", "#define VALUE (611953 + (__DATE__[0] == '!'))\n");
    twice(&scene);

    scene.prelude = "#define VALUE (611953 + (STAMP[0] == '!'))\n";
    scene.options = vec!["-DSTAMP=__TIMESTAMP__".into()];
    twice(&scene);
}

/// The compiler has read the old header, so its result must not be filed under the new one.
pub fn changed_during_build(mut scene: Scene) {
    scene.search(&["include"]);
    scene.define("include/value.h", OLD);
    let builder = scene.rig.stall(Stall::AfterCompiling, &mut scene.command());
    scene.define("include/value.h", NEW);
    assert_computed(&builder.resume().stdout, OLD);
    scene.assert_bypassed();
    scene.misses(NEW);
    scene.hits(NEW);
}

/// Both have the builder's key. Only the one with the builder's header may take its result.
pub fn waiter_with_other_headers(mut scene: Scene) {
    scene.options = vec!["-Iinclude".into()];
    scene.define("work/include/value.h", OLD);
    scene.define("elsewhere/include/value.h", NEW);
    let builder = scene.rig.stall(Stall::BeforeCompiling, &mut scene.command());
    let mut alike = scene.rig.queue(&mut scene.command());
    scene.working_folder = "elsewhere";
    let mut different = scene.rig.queue(&mut scene.command());
    assert_computed(&builder.resume().stdout, OLD);
    assert_computed(&alike.wait().success().stdout, OLD);
    assert_computed(&different.wait().success().stdout, NEW);
    let calls = scene.rig.take_calls();
    assert_eq!(calls.count("build") + calls.count("compile"), 2, "{calls:?}");
}

pub fn base_folder(mut scene: Scene) {
    let enter = |scene: &mut Scene, workspace: &str, value| {
        scene.define(&format!("{workspace}/include/value.h"), value);
        scene.search(&[&format!("{workspace}/include")]);
        let base = scene.rig.path(workspace);
        scene.rig.set("JITCACHE_BASEDIR", base);
    };
    enter(&mut scene, "one", OLD);
    scene.misses(OLD);
    enter(&mut scene, "another", OLD);
    scene.hits(OLD);
    enter(&mut scene, "edited", NEW);
    scene.misses(NEW);
    // The code has no trace of the name but its size.
    for (workspace, value) in [("a", OLD), ("bb", NEW)] {
        enter(&mut scene, workspace, 0);
        let size = scene.rig.path("a/include/value.h").as_os_str().len() + 1;
        let sized = format!(
            "enum {{ SIZE = sizeof __FILE__ }};\n#define VALUE (SIZE == {size} ? {OLD} : {NEW})\n"
        );
        scene.rig.write(format!("{workspace}/include/value.h"), sized);
        scene.misses(value);
    }
    enter(&mut scene, "opted-out", OLD);
    scene.rig.unset("JITCACHE_BASEDIR");
    scene.misses(OLD);
}
