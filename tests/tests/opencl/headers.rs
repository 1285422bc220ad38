//! OpenCL C that includes files.

use std::process::Command;

use jitcache_tests::headers::Compiler;
use jitcache_tests::opencl::{Runtime, kernel};
use jitcache_tests::{Rig, header_tests};

struct Compute {
    runtime: Runtime,
    flags: &'static [&'static str],
    pocl_cache: bool,
}

fn build(runtime: Runtime) -> Compute {
    Compute { runtime, flags: &[], pocl_cache: false }
}

fn link(runtime: Runtime) -> Compute {
    Compute { flags: &["-l", ""], ..build(runtime) }
}

fn with_own_cache(runtime: Runtime) -> Compute {
    Compute { pocl_cache: true, ..build(runtime) }
}

impl Compiler for Compute {
    fn rig(&self) -> Rig {
        let mut rig = self.runtime.rig();
        if self.pocl_cache {
            rig.unset("POCL_KERNEL_CACHE");
        }
        rig
    }

    fn command(&self, rig: &Rig, prelude: &str, options: &[String]) -> Command {
        let mut command = rig.cached(self.runtime.program("compute"));
        command.args(self.flags).args(["-o", &options.join(" ")]);
        command.arg(prelude.to_owned() + &kernel("VALUE"));
        command
    }
}

header_tests!(intel_build, Runtime::intel().map(build));
header_tests!(pocl_build, Runtime::pocl().map(with_own_cache), edited_header shadowing_header);

// A compile finds its files as a build does. What is new is that a link takes them over.
header_tests!(intel_link, Runtime::intel().map(link), shadowing_header);
header_tests!(pocl_link, Runtime::pocl().map(link), edited_header);
header_tests!(
    #[ignore = "long suite"]
    pocl_build_in_full,
    Runtime::pocl().map(with_own_cache)
);
header_tests!(
    #[ignore = "long suite"]
    intel_link_in_full,
    Runtime::intel().map(link)
);
header_tests!(
    #[ignore = "long suite"]
    pocl_link_in_full,
    Runtime::pocl().map(link)
);
