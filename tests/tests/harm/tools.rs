//! Other preloaded tools, above the shim and below it.

use std::path::Path;
use std::process::Command;

use jitcache_tests::builder::{Builder, Compiler, number};
use jitcache_tests::{Rig, Workload, need};

const ORDERS: [&str; 2] = ["$0 $LD_PRELOAD", "$LD_PRELOAD $0"];

fn start(mut shell: Command, order: &str, tool: &Path, compiler: &Compiler) -> Builder {
    shell.args(["-c", &format!("LD_PRELOAD=\"{order}\" exec \"$1\"")]);
    Builder::start(shell.arg(tool).arg(compiler.program()))
}

#[test]
fn a_tool_hooks_dlsym_and_wraps_a_getter() {
    let compiler = need!(Compiler::nvrtc());
    let tool = Workload::c("harm/tracer.c").args(["-O2", "-ldl"]).shared("libtracer.so").build();
    let source = compiler.source("", "5");
    for order in ORDERS {
        let rig = compiler.rig();
        let expected = start(rig.command("sh"), order, &tool, &compiler).build(&source, "");
        for compiles in [true, false] {
            let mut builder = start(rig.cached("sh"), order, &tool, &compiler);
            assert_eq!(builder.counted(&rig, &source, ""), (expected.clone(), compiles), "{order}");
            // Below the shim it is part of the compiler, which a hit does not reach.
            let is_reached = compiles || order == ORDERS[0];
            assert!(!is_reached || builder.process.stderr().contains("traced"), "{order}");
        }
    }
}

#[test]
fn a_tool_redirects_files() {
    let tool = Workload::c("harm/redirect.c").args(["-fno-builtin", "-ldl"]);
    let tool = tool.shared("libredirect.so").build();
    for compiler in [need!(Compiler::nvrtc()), need!(Compiler::intel())] {
        let source = compiler.source("#include \"virtual.h\"", "VALUE");
        for order in ORDERS {
            let rig: Rig = compiler.rig();
            rig.write("work/virtual.h", "#define VALUE 9\n");
            for value in ["1", "2"] {
                rig.write("work/actual.h", format!("#define VALUE {value}\n"));
                let result = start(rig.cached("sh"), order, &tool, &compiler).build(&source, "-I.");
                assert_eq!(number(&result), value, "{order}");
            }
        }
    }
}
