//! Variables and configuration files: those that a compiler reads count, and secrets stay secret.

use std::collections::BTreeSet;
use std::fs;

use jitcache_proto::Digest;
use jitcache_proto::v1::{FetchRequest, ListRequest, fetch_response::Reply};
use jitcache_tests::builder::{Builder, Compiler};
use jitcache_tests::{Rig, Run, Workload, files_under, need};

use crate::{assert_none, on};

on!(all_that_it_asks_for: nvrtc, pinned_nvrtc, #[ignore = "long suite"] intel,
    #[ignore = "long suite"] pocl, #[ignore = "long suite"] oldest_nvrtc,
    #[ignore = "long suite"] newest_intel);
on!(a_secret: nvrtc, intel);

/// The starts of names that are asked for in a builder's process, and cannot change its code.
const HARMLESS: [&str; 4] = [
    // The workload's, the loader's, and those of libraries that the compilers link.
    "BUILDER_ OCL_ICD_ OPENCL_LAYER OPENCL_VENDOR_ HWLOC_ TBB_ TCM_ KMP_ INTEL_ITTNOTIFY \
     INTEL_LIBITT CL_ITT_ OPENSSL_ AS_SECURE_LOG_FILE bar LLVM_IGNORED_ENV_VAR",
    // By these, Intel's thread manager decides whether to print a hint.
    "CMPLR_ROOT ONEAPI_ROOT TBBROOT TCMROOT",
    // Places, which count by what is found in them.
    "HOME PATH PWD TMP TEMP XDG_ MAKEFLAGS",
    // Caches, messages, threads and memory.
    "CUDA_CACHE_ POCL_CACHE_DIR POCL_KERNEL_CACHE POCL_DEBUG POCL_TRACING POCL_AFFINITY \
     POCL_DEVICES POCL_DUMP_TASK_GRAPHS POCL_MAX_PTHREAD_COUNT POCL_CPU_MAX_CU_COUNT \
     POCL_MEMORY_LIMIT DPCPP_CPU_ SYCL_CPU_ CL_DISABLE_STACK_TRACE NVRTC_INTERNAL_GLOBAL_LOCK \
     NVRTC_DISABLE_CONCURRENT_NVVM LIBNVVM_DISABLE_CONCURRENT_API",
];

/// The names that the real compiler asks for, from its loading to the end of a build.
fn asked_for(compiler: &Compiler, source: &str, options: &str) -> BTreeSet<String> {
    let spy = Workload::c("builder/spy.c").depends_on("counter/events.h").shared("libspy.so");
    let sandbox = compiler.sandbox();
    let mut builder =
        Builder::start(sandbox.command(compiler.program()).env("LD_PRELOAD", spy.build()));
    assert_ne!(builder.build(source, options), "failed");
    let log = builder.process.stderr();
    log.lines().filter_map(|line| line.strip_prefix("getenv ")).map(str::to_owned).collect()
}

/// Builds in a new process. Says whether that was served, as opposed to compiled or refused.
fn is_served(compiler: &Compiler, rig: &Rig, variables: &[(&str, &str)], options: &str) -> bool {
    let mut command = rig.jitcache(&["run", "--record", "--"]);
    let mut builder = Builder::start(command.arg(compiler.program()).envs(variables.to_vec()));
    rig.take_calls();
    let result = builder.try_build(&compiler.source("", "1"), options);
    result.is_some_and(|result| result != "failed") && rig.take_calls().compiles() == 0
}

/// The entry is stored by a process's second build, which no longer shows what is read only once.
fn all_that_it_asks_for(compiler: &Compiler) {
    let options = match compiler {
        // Code for the newest architectures passes through more stages.
        Compiler::Nvrtc(library) if library.ends_with("libnvrtc.so.12") => "-arch=sm_90",
        Compiler::Nvrtc(_) => "-arch=sm_100",
        _ => "",
    };
    let (rig, source) = (compiler.rig(), compiler.source("", "1"));
    let mut builder = Builder::start(&mut rig.cached(compiler.program()));
    builder.build(&compiler.source("", "2"), options);
    builder.build(&source, options);
    assert!(is_served(compiler, &rig, &[("UNRELATED", "1")], options));

    let mut names = asked_for(compiler, &source, options);
    let harmless = Vec::from_iter(HARMLESS.iter().flat_map(|group| group.split(' ')));
    names.retain(|name| !harmless.iter().any(|start| name.starts_with(start)));
    assert!(names.contains("LLVM_OVERRIDE_PRODUCER"), "{names:?}");
    names.retain(|name| is_served(compiler, &rig, &[(name, "1")], options));
    assert_none(&Vec::from_iter(names.iter().map(|name| format!("a hit in spite of {name}"))));
}

#[test]
fn intels_front_end_and_configuration_file() {
    let compiler = need!(Compiler::intel());
    let rig = compiler.rig();
    let served = |variables| is_served(&compiler, &rig, variables, "");
    assert!(!served(&[]) && served(&[]));
    for variables in [&[("NO_OVERRIDE_CLANG_VERSION", "1")], &[("DISABLE_INFER_AS", "1")]] {
        assert!(!served(variables) && served(variables), "{variables:?}");
    }
    for mode in [1, 4] {
        rig.write("work/cl.cfg", format!("CL_CONFIG_CPU_VECTORIZER_MODE = {mode}\n"));
        assert!(!served(&[]) && served(&[]), "cl.cfg with {mode}");
    }
}

#[test]
fn hiprtc_hits_after_the_program_changes_where_headers_are_searched() {
    let compiler = need!(Compiler::hiprtc());
    let rig = compiler.rig();
    let source = compiler.source("#include <value.h>\n", "VALUE");
    for value in ["5", "6"] {
        fs::create_dir(rig.path("work").join(value)).unwrap();
        rig.write(format!("work/{value}/value.h"), format!("#define VALUE {value}\n"));
    }
    for name in ["CPATH", "CPLUS_INCLUDE_PATH"] {
        let mut builder = Builder::start(&mut rig.cached(compiler.program()));
        for value in ["5", "6"] {
            builder.set(name, Some(value));
            for must_compile in [true, false] {
                let (result, compiled) = builder.counted(&rig, &source, "");
                let number = result.split(' ').next();
                assert_eq!((number, compiled), (Some(value), must_compile), "{name}");
            }
        }
    }
}

/// The counter plays a release that reads a variable which no table has.
fn a_secret(compiler: &Compiler) {
    const SECRET: &str = "Zq7-hunter2-Xv93kLm";
    const OTHER: &str = "Wp4-swordfish-Tn51";
    let mut rig = compiler.rig();
    fs::create_dir(rig.path("remote")).unwrap();
    let remote = format!("file://{}", rig.path("remote").display());
    rig = rig.with_flags(&["--remote", &remote]);
    rig.set("COUNTER_ASK", "SITE_TOKEN").set("NEVER_READ_TOKEN", SECRET);
    let served = |value| is_served(compiler, &rig, &[("SITE_TOKEN", value)], "");
    assert_eq!([SECRET, SECRET, OTHER, SECRET].map(served), [false, true, false, true]);
    assert!(!is_served(compiler, &rig, &[], ""), "a hit without the variable");

    let mut places = payloads(&rig);
    let listed = rig.jitcache(&["ls", "--json"]).succeed().json();
    for key in listed.as_array().unwrap().iter().map(|entry| entry["key"].as_str().unwrap()) {
        for arguments in [&["show", key][..], &["show", "--json", key], &["why"]] {
            places.push((arguments.join(" "), rig.jitcache(arguments).succeed().stdout.into()));
        }
    }
    rig.jitcache(&["export", "all.bundle"]).succeed();
    places.push(("the log".into(), rig.daemon.log().into()));
    let read = |file: std::path::PathBuf| Some((file.display().to_string(), fs::read(file).ok()?));
    // The index is compressed once it is closed, and the uploads are complete only then.
    places.extend(files_under(rig.root()).into_iter().filter_map(read));
    rig.daemon.terminate();
    assert!(!files_under(&rig.path("remote")).is_empty());
    places.extend(files_under(rig.root()).into_iter().filter_map(read));

    let hashes = [SECRET, OTHER].map(|value| Digest::of(value.as_bytes()));
    let mut telling = vec![SECRET.as_bytes().to_vec(), OTHER.into()];
    telling.extend(hashes.iter().flat_map(|it| [it.to_bytes().to_vec(), it.to_string().into()]));
    places.retain(|(_, bytes)| {
        let bytes = [&bytes[..], &zstd::decode_all(&bytes[..]).unwrap_or_default()].concat();
        telling.iter().any(|it| bytes.windows(it.len()).any(|window| window == it))
    });
    assert_none(&Vec::from_iter(places.into_iter().map(|place| place.0 + " tells the secret")));
}

/// Every binary and recording, as the daemon hands them out.
fn payloads(rig: &Rig) -> Vec<(String, Vec<u8>)> {
    let mut daemon = rig.daemon.connect();
    let mut list = daemon.call(daemon.admin().list(ListRequest::default())).unwrap().into_inner();
    let mut listings = Vec::new();
    while let Some(batch) = daemon.call(list.message()).unwrap() {
        listings.extend(batch.listings);
    }
    let fetch = |it: jitcache_proto::v1::Listing| {
        let request = FetchRequest { key: it.key, variant: it.variant, namespace: it.namespace };
        let mut pieces = daemon.call(daemon.admin().fetch(request)).unwrap().into_inner();
        let mut payload = Vec::new();
        while let Some(piece) = daemon.call(pieces.message()).unwrap() {
            if let Some(Reply::Chunk(chunk)) = piece.reply {
                payload.extend_from_slice(&chunk);
            }
        }
        (format!("a payload of kind {}", it.entry.unwrap().kind), payload)
    };
    listings.into_iter().map(fetch).collect()
}

/// PoCL 3.1 goes on using a setting that is gone again.
#[test]
fn a_setting_that_came_and_went_spoils_nobody_elses_entry() {
    let compiler = jitcache_tests::need!(Compiler::oldest_pocl());
    let rig = compiler.rig();
    let start = || Builder::start(&mut rig.cached(compiler.program()));
    let source = compiler.source("#ifndef SET\n#define SET 0\n#endif\n", "SET");
    let mut changing = start();
    changing.counted(&rig, &compiler.source("", "7"), "");
    for value in [Some("-DSET=1"), None] {
        changing.set("POCL_EXTRA_BUILD_FLAGS", value);
        assert_eq!(changing.counted(&rig, &source, "-w").0, "1");
    }
    assert_eq!(start().counted(&rig, &source, "-w").0, "0");
}
