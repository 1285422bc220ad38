//! The program manager, against the installed DPC++ and Intel's CPU runtime.

mod faults;
mod link;

use std::ffi::{CString, c_void};
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;

use jitcache_flow::{Cache, Endpoint, Settings};
use jitcache_image::sycl::images_in_file;
use jitcache_programs::opencl::{self, OpenCl};
use jitcache_programs::{
    Context, Device, DeviceKind, Environment, Error, Options, ProgramManager, Request, images_at,
};
use jitcache_tests::images::{APP_OUTPUT, SPLIT, fat_sycl_app, importing_sycl_app, sycl_app};
use jitcache_tests::opencl::Runtime;
use jitcache_tests::{Run, Sandbox, need, product, source};

fn cache_in(sandbox: &Sandbox) -> Cache {
    Cache::new(Settings::new(Endpoint::Unix(sandbox.socket())))
}

#[test]
fn the_example_runtime_keeps_globals_of_both_scopes_apart_cold_and_warm() {
    let runtime = need!(Runtime::intel());
    let mut rig = runtime.rig();
    rig.set("LD_LIBRARY_PATH", runtime.prefix.unwrap().join("lib"));
    let app = need!(sycl_app(&[], &[]));
    let run = || {
        let (output, calls) = rig.observe(rig.command(product::example("runtime")).arg(&app));
        (output.stdout, calls.compiles())
    };
    let expected = |origin| {
        format!(
            "first context: {origin}, in_context[1] = 105, in_image = 42\n\
             second context: cached, in_context[1] = 100, in_image = 1\n"
        )
    };
    assert_eq!(run(), (expected("compiled"), 1));
    assert_eq!(run(), (expected("cached"), 0));
}

/// The size of the first image that DPC++ hands to the driver, and the options that it builds with.
fn first_build_of_dpcpp(app: &Path, variables: &[(&str, &str)]) -> Option<(usize, String)> {
    let sandbox = Runtime::intel()?.sandbox();
    let mut command = sandbox.command(app);
    let trace = command.env("SYCL_UR_TRACE", "2").envs(variables.iter().copied()).succeed().stdout;
    assert!(trace.contains(APP_OUTPUT), "{trace}");
    let after = |text: &'_ str, mark| text.split_once(mark).map(|(_, rest)| rest.to_owned());
    let call = |name| after(&trace, name).unwrap().lines().next().unwrap().to_owned();

    let create = call("<--- urProgramCreateWith");
    let lengths = || after(&after(&create, ".pLengths = ")?, "{");
    let size = after(&create, ".length = ").or_else(lengths).expect(&create);
    let size = size.split([',', '}']).next().unwrap().parse().unwrap();
    let options = after(&after(&call("<--- urProgramBuild("), ".pOptions = ").unwrap(), "(");
    Some((size, options.unwrap().rsplit_once(")) -> ").unwrap().0.to_owned()))
}

#[test]
fn selection_and_options_are_those_that_dpcpp_passes_to_the_driver() {
    const COMPILE: &str = "SYCL_PROGRAM_COMPILE_OPTIONS";
    const LINK: &str = "SYCL_PROGRAM_LINK_OPTIONS";
    const APPEND_COMPILE: (&str, &str) = ("SYCL_PROGRAM_APPEND_COMPILE_OPTIONS", "-DAPPENDED");
    const APPEND_LINK: (&str, &str) = ("SYCL_PROGRAM_APPEND_LINK_OPTIONS", "-cl-no-signed-zeros");
    let backend = ["-Xs", "-DIMAGE=1", "-Xsycl-target-linker", "-cl-finite-math-only"];
    let rewritten =
        ["-ftarget-compile-fast", "-foffload-fp32-prec-div", "-foffload-fp32-prec-sqrt"];
    let (plain, with_options) = (need!(sycl_app(&[], &[])), need!(sycl_app(&[], &backend)));
    let unoptimized = need!(sycl_app(&["-O0"], &[]));
    let cases: [(&Path, &[(&str, &str)]); 13] = [
        (&plain, &[]),
        (&plain, &[APPEND_LINK]),
        (&need!(sycl_app(&[], &[SPLIT])), &[]),
        (&need!(sycl_app(&[], &rewritten)), &[]),
        (&need!(fat_sycl_app(&[])), &[]),
        (&unoptimized, &[]),
        (&unoptimized, &[(COMPILE, "-DREPLACED")]),
        (&with_options, &[]),
        (&with_options, &[(COMPILE, "-DREPLACED")]),
        (&with_options, &[(LINK, "-cl-denorms-are-zero")]),
        (&with_options, &[(COMPILE, ""), (LINK, "")]),
        (&with_options, &[APPEND_COMPILE, APPEND_LINK]),
        (&with_options, &[(COMPILE, "-DREPLACED"), (LINK, ""), APPEND_COMPILE, APPEND_LINK]),
    ];
    let mut device = Device::new(DeviceKind::OpenClCpu, "cpu");
    device.architecture = Some("spir64_x86_64".into());
    for (app, variables) in cases {
        let bytes = fs::read(app).unwrap();
        let manager = ProgramManager::new(Environment::from_variables(|wanted| {
            variables.iter().find(|(name, _)| *name == wanted).map(|(_, value)| value.to_string())
        }));
        manager.register(images_in_file(&bytes).unwrap()).unwrap();
        let plan = manager.plan("_ZTS7Advance", &device, &Options::default()).unwrap();
        let ours = (plan.images[0].binary.len(), plan.options.joined());
        assert_eq!(ours, need!(first_build_of_dpcpp(app, variables)), "{app:?} {variables:?}");
    }
}

#[test]
fn a_descriptor_in_memory_has_the_images_of_its_file() {
    let stand_in = source("images/descriptor.cpp");
    let library = need!(sycl_app(&[], &["-shared", "-fPIC", SPLIT, stand_in.to_str().unwrap()]));
    let path = CString::new(library.as_os_str().as_bytes()).unwrap();
    // SAFETY: the library stays loaded, and `descriptor.cpp` gives the function this type.
    let in_memory = unsafe {
        let handle = libc::dlopen(path.as_ptr(), libc::RTLD_NOW);
        assert!(!handle.is_null());
        let function = libc::dlsym(handle, c"descriptor".as_ptr());
        images_at(std::mem::transmute::<*mut c_void, extern "C" fn() -> *const c_void>(function)())
    };
    let bytes = fs::read(library).unwrap();
    let in_file = images_in_file(&bytes).unwrap();
    assert_eq!(in_file.len(), 3);
    assert_eq!(in_memory.unwrap(), in_file);
}

#[test]
fn opencl_links_imported_images_sets_constants_and_reports_a_failed_build() {
    let loader = need!(Runtime::intel()).prefix.unwrap().join("lib").join(opencl::LOADER);
    let files = [need!(importing_sycl_app()), need!(sycl_app(&[], &[]))];
    let files = files.map(|file| fs::read(file).unwrap());
    let sandbox = Sandbox::new();
    let (_daemon, cache) = (sandbox.daemon(), cache_in(&sandbox));
    let manager = Arc::new(ProgramManager::new(Environment::default()));
    for file in &files {
        manager.register(images_in_file(file).unwrap()).unwrap();
    }
    let devices = opencl::devices(loader).unwrap();
    let device =
        devices.iter().find(|device| device.facts().kind == DeviceKind::OpenClCpu).unwrap();
    let cached = |kernel, request: &Request| {
        let context = Context::new(manager.clone(), OpenCl::new(device).unwrap(), &cache);
        context.kernel(0, kernel, request).map(|kernel| kernel.program.cached)
    };

    let factor = |value: i32| Request {
        constants: [(0, value.to_ne_bytes().into())].into(),
        ..Request::default()
    };
    for (kernel, request) in [
        ("_ZTS6Import", Request::default()),
        ("_ZTS7Convert", Request::default()),
        ("_ZTS5Scale", factor(2)),
        ("_ZTS5Scale", factor(3)),
    ] {
        assert_eq!([cached(kernel, &request), cached(kernel, &request)], [Ok(false), Ok(true)]);
    }

    let bytes = fs::read(need!(importing_sycl_app())).unwrap();
    let mut images = images_in_file(&bytes).unwrap();
    images.iter_mut().for_each(|image| image.properties.clear());
    let manager = Arc::new(ProgramManager::new(Environment::default()));
    manager.register(images).unwrap();
    let unlinked = Context::new(manager, OpenCl::new(device).unwrap(), &cache);
    let error = unlinked.kernel(0, "_ZTS6Import", &Request::default()).err();
    assert!(matches!(&error, Some(Error::Compile(log)) if log.contains("multiply")), "{error:?}");
}
