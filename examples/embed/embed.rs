//! A runtime that keeps its OpenCL builds to itself, and their binaries in jitcache.
//!
//!     cargo run --workspace --example embed

use std::error::Error;
use std::ffi::CStr;
use std::ptr::{null, null_mut as none};

use jitcache_flow::{Cache, Description, identity};
use opencl_sys::{cl_function_types::*, *};

const SOURCE: &CStr = c"kernel void answer(global int *out) { *out = 6 * SEVEN; }";
const OPTIONS: &CStr = c"-DSEVEN=7";

fn main() -> Result<(), Box<dyn Error>> {
    // SAFETY: this is the OpenCL loader. Drivers do not survive being unloaded, so it is leaked.
    let loader = Box::leak(Box::new(unsafe { libloading::Library::new("libOpenCL.so.1") }?));
    macro_rules! cl {
        ($function:ident $arguments:tt) => {{
            let name = stringify!($function).trim_end_matches("_t").as_bytes();
            // SAFETY: the type is the function's, and each call below follows the specification.
            unsafe { loader.get::<$function>(name).expect("OpenCL 1.2").unwrap() $arguments }
        }};
    }
    let check = |status| if status == CL_SUCCESS { Ok(()) } else { Err(format!("error {status}")) };

    let (mut platform, mut device) = (none(), none());
    check(cl!(clGetPlatformIDs_t(1, &mut platform, none())))?;
    check(cl!(clGetDeviceIDs_t(platform, CL_DEVICE_TYPE_CPU, 1, &mut device, none())))?;
    let context = cl!(clCreateContext_t(null(), 1, &device, None, none(), none()));
    let info = |what| {
        let (mut text, mut size) = ([0_u8; 1024], 0);
        check(cl!(clGetDeviceInfo_t(device, what, 1024, text.as_mut_ptr().cast(), &mut size)))?;
        Ok::<_, String>(text[..size - 1].to_vec())
    };
    let build = |it| check(cl!(clBuildProgram_t(it, 1, &device, OPTIONS.as_ptr(), None, none())));

    // The real build. It runs only on a miss.
    let compile = || {
        let program =
            cl!(clCreateProgramWithSource_t(context, 1, &mut SOURCE.as_ptr(), null(), none()));
        build(program)?;
        let get = |what, to| check(cl!(clGetProgramInfo_t(program, what, 8, to, none())));
        let mut size = 0_usize;
        get(CL_PROGRAM_BINARY_SIZES, (&raw mut size).cast())?;
        let mut binary = vec![0_u8; size];
        get(CL_PROGRAM_BINARIES, [binary.as_mut_ptr()].as_mut_ptr().cast())?;
        check(cl!(clReleaseProgram_t(program))).map(|()| binary)
    };
    let load = |binary: &[u8]| {
        let (size, data, mut status) = (&binary.len(), &mut binary.as_ptr(), CL_SUCCESS);
        let program =
            cl!(clCreateProgramWithBinary_t(context, 1, &device, size, data, none(), &mut status));
        check(status).and_then(|()| build(program))?;
        let kernel = cl!(clCreateKernel_t(program, c"answer".as_ptr(), &mut status));
        check(status).map(|()| kernel)
    };

    // A real runtime also adds the compiler's libraries and settings.
    let mut key = Description::default();
    key.device.text("name", info(CL_DEVICE_NAME)?).text("host", identity::cpu_features());
    key.compiler.text("driver", info(CL_DRIVER_VERSION)?);
    key.inputs.content("source", SOURCE.to_bytes());
    key.compile_options.options(OPTIONS.to_bytes());

    let cache = Cache::global();
    let mut compiled = cache.get_or_compile("example/build", &key, compile)?;
    let mut kernel = load(&compiled.binary);
    if kernel.is_err() && compiled.hit {
        compiled = cache.replace_rejected("example/build", &key, &compiled.binary, compile)?;
        kernel = load(&compiled.binary);
    }
    let _ready_to_launch = kernel?;
    println!("{}: the kernel is loaded", if compiled.hit { "hit" } else { "miss" });
    Ok(())
}
