//! A small SYCL runtime. It takes a kernel from an executable that `icpx` built, and runs it in two
//! contexts, with a write to a device global of each scope before and a read after.
//!
//!     icpx -fsycl tests/workloads/images/app.cpp -o app
//!     cargo run -p jitcache-programs --example runtime -- app

use std::error::Error;
use std::sync::Arc;

use jitcache_flow::Cache;
use jitcache_image::sycl::images_in_file;
use jitcache_programs::opencl::{self, OpenCl};
use jitcache_programs::{Context, Environment, GlobalName, ProgramManager, Request};

/// Adds 100 to `in_context[1]`, and 1 to `in_image`.
const KERNEL: &str = "_ZTS7Advance";
const IN_CONTEXT: GlobalName<'_> = GlobalName::Id("_Z10in_context");
const IN_IMAGE: GlobalName<'_> = GlobalName::Id("_Z8in_image");

fn main() -> Result<(), Box<dyn Error>> {
    let file = std::fs::read(std::env::args_os().nth(1).ok_or("usage: runtime EXECUTABLE")?)?;
    let manager = Arc::new(ProgramManager::new(Environment::from_process()));
    manager.register(images_in_file(&file)?)?;

    let devices = opencl::devices(opencl::LOADER)?;
    let device = devices.first().ok_or("no OpenCL device takes SPIR-V")?;
    let context =
        || OpenCl::new(device).map(|it| Context::new(manager.clone(), it, Cache::global()));
    let (first, second) = (context()?, context()?);

    first.write_global(0, IN_CONTEXT, 8, &5_i64.to_ne_bytes())?;
    first.write_global(0, IN_IMAGE, 0, &41_i32.to_ne_bytes())?;
    for (name, context) in [("first", &first), ("second", &second)] {
        let kernel = context.kernel(0, KERNEL, &Request::default())?;
        // SAFETY: the kernel is this context's, and takes no arguments.
        unsafe { context.backend().run_single_task(&kernel.native)? };

        let (mut in_context, mut in_image) = ([0; 8], [0; 4]);
        context.read_global(0, IN_CONTEXT, 8, &mut in_context)?;
        context.read_global(0, IN_IMAGE, 0, &mut in_image)?;
        let (in_context, in_image) = (i64::from_ne_bytes(in_context), i32::from_ne_bytes(in_image));
        let origin = if kernel.program.cached { "cached" } else { "compiled" };
        println!("{name} context: {origin}, in_context[1] = {in_context}, in_image = {in_image}");
    }
    Ok(())
}
