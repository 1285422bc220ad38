//! `jitcache inspect` and the parsers behind it, on the output of real compilers.

mod damage;

use std::fs;
use std::path::{Path, PathBuf};

use jitcache_image::{Binary, Format, fatbin, sycl};
use jitcache_tests::images::{
    self, APP_KERNELS, SPLIT, clang, fat_sycl_app, nvcc, ocloc, sycl_app,
};
use jitcache_tests::{Output, Run, Sandbox, Workload, files_under, need};
use serde_json::{Value, json};

const KERNELS: [&str; 2] = ["scale", "shift"];
const AMDGPU: &str = "-target amdgcn-amd-amdhsa -mcpu=gfx90a -nogpulib";
const FATBIN: &str = "-fatbin -gencode=arch=compute_80,code=[sm_80,compute_80] \
    -gencode=arch=compute_90a,code=sm_90a -gencode=arch=compute_100f,code=compute_100f";
const LZ4_FATBIN: &str =
    "-fatbin -rdc=true --compress-mode=speed -gencode=arch=compute_80,code=[lto_80,compute_80]";

fn inspect(file: &Path, flags: &[&str]) -> Output {
    Sandbox::new().jitcache(&["inspect"]).arg(file).args(flags).finish()
}

fn report(file: &Path) -> Value {
    inspect(file, &["--json"]).success().json()
}

/// The named fields of each object in a list.
fn columns(list: &Value, names: &[&str]) -> Value {
    let rows = list.as_array().expect("a list").iter();
    rows.map(|row| names.iter().map(|name| row[name].clone()).collect::<Value>()).collect()
}

/// Binaries of the two kernels, each with its format and its target.
fn single_binaries() -> Option<Vec<(PathBuf, &'static str, &'static str)>> {
    let bitcode = |target: &str| clang(&format!("-c -emit-llvm {target}"));
    Some(vec![
        (ocloc("tgllp", "zebin")?, "zebin", "tgllp"),
        (ocloc("pvc", "zebin")?, "zebin", "pvc"),
        (ocloc("tgllp", "zebin")?.with_extension("spv"), "spirv", "spir64"),
        (ocloc("tgllp", "patchtokens")?, "opencl-executable", "gen12lp"),
        (nvcc("-ptx -arch=sm_90a")?, "ptx", "sm_90a"),
        (nvcc("-cubin -arch=sm_90a")?, "cubin", "sm_90a"),
        (nvcc("-cubin -arch=sm_120")?, "cubin", "sm_120"),
        (clang(AMDGPU)?, "amdgpu", "gfx90a"),
        (bitcode(AMDGPU)?, "llvm-bitcode", "amdgcn-amd-amdhsa"),
        (bitcode("-target spir64 -g")?, "llvm-bitcode", "spir64"),
    ])
}

#[test]
fn a_device_binary_shows_its_format_target_and_kernels() {
    for (file, format, target) in need!(single_binaries()) {
        let expected = json!({
            "kind": "binary", "format": format, "target": target, "kernels": KERNELS,
            "size": file.metadata().unwrap().len(), "members": [],
        });
        assert_eq!(report(&file), expected);
    }
}

#[test]
fn an_archive_shows_its_members_without_the_padding() {
    let members = |file: PathBuf| {
        let report = report(&file);
        assert_eq!(report["format"], "archive");
        columns(&report["members"], &["name", "format", "target", "kernels"])
    };
    assert_eq!(
        members(need!(ocloc("skl,tgllp", "zebin"))),
        json!([["64.9.0.9", "zebin", "skl", KERNELS], ["64.12.0.0", "zebin", "tgllp", KERNELS]])
    );
}

#[test]
fn a_fat_binary_shows_its_members_however_they_are_compressed() {
    let members =
        |file| columns(&report(file)["members"], &["name", "format", "compression", "kernels"]);
    let (zstd, lz4) = (need!(nvcc(FATBIN)), need!(nvcc(LZ4_FATBIN)));
    let expected = json!([
        ["sm_80", "cubin", null, KERNELS],
        ["compute_80", "ptx", "zstd", KERNELS],
        ["sm_90a", "cubin", null, KERNELS],
        ["compute_100f", "ptx", "zstd", KERNELS],
    ]);
    assert_eq!(members(&zstd), expected);
    assert_eq!(
        members(&lz4),
        json!([["lto_80", null, "lz4", []], ["compute_80", "ptx", "lz4", KERNELS]])
    );

    let bytes = fs::read(zstd).unwrap();
    assert_eq!(fatbin::size(bytes.first_chunk().unwrap()).unwrap(), bytes.len());
}

#[test]
fn zebin_is_known_by_its_type_or_its_section_in_any_class_and_byte_order() {
    let yaml2obj = need!(images::llvm_tool("yaml2obj"));
    for bits in ["32", "64"] {
        for (order, ip_version) in [("LSB", "08C00D03"), ("MSB", "030DC008")] {
            let make = |kind: &str, info: &str| {
                let macros = format!(
                    "-DBITS={bits} -DORDER={order} -DTYPE={kind} -DINFO={info} -DIP_VERSION={ip_version}"
                );
                let elf = Workload::new(&yaml2obj, "images/zebin.yaml").args(macros.split(' '));
                fs::read(elf.build()).unwrap()
            };
            for bytes in [make("0xFF12", ".other"), make("ET_REL", ".ze_info")] {
                let binary = Binary::parse(&bytes).unwrap();
                assert_eq!(binary.format, Some(Format::Zebin));
                assert_eq!(binary.target.as_deref(), Some("12.55.8"));
                assert_eq!(binary.kernels, KERNELS);
            }
            assert_eq!(Format::identify(&make("ET_REL", ".ze_info2")), None);
        }
    }
}

#[test]
fn ptx_is_read_as_people_write_it() {
    let ptx = "\r\n/* .version 1 */ // .target sm_1\r\n.version 8.0\r\n.target sm_80, debug\r\n\
        .file 1 \".entry quoted\"\r\n.visible .entry a$b();\r\n.entry\r\n\ta$b() {} // .entry c";
    let binary = Binary::parse(ptx.as_bytes()).unwrap();
    assert_eq!((binary.target.as_deref(), binary.kernels), (Some("sm_80"), vec!["a$b".into()]));
    assert_eq!(Format::identify(b"// .version 8.0\nint main() {}"), None);
}

#[test]
fn spirv_is_read_in_either_byte_order() {
    let little = fs::read(need!(ocloc("tgllp", "zebin")).with_extension("spv")).unwrap();
    let big: Vec<u8> = little.chunks(4).flat_map(|word| word.iter().rev()).copied().collect();
    assert_eq!(Binary::parse(&big).unwrap(), Binary::parse(&little).unwrap());
}

#[test]
fn a_sycl_image_shows_all_that_the_compiler_recorded() {
    let builds: [&[&str]; 5] = [
        &[],
        &["-pie", "-s"],
        &["-shared", "-s"],
        &["-shared", "-Wl,-z,pack-relative-relocs", "-Wl,--gc-sections"],
        &["--offload-compress"],
    ];
    for flags in builds {
        let app = need!(sycl_app(&[], &[flags, &["-Xs", "-DANSWER=42"]].concat()));
        let report = report(&app);
        let compression = flags.contains(&"--offload-compress").then_some("zstd");
        let fields = ["version", "target", "format", "compression", "kernels"];
        let expected = json!([[2, "spir64", "spirv", compression, APP_KERNELS]]);
        assert_eq!(columns(&report["images"], &fields), expected, "{flags:?}");

        let image = &report["images"][0];
        assert!(image["compile_options"].as_str().unwrap().ends_with("-DANSWER=42"), "{image}");
        assert_eq!(
            columns(&image["specialization_constants"], &["size", "ids"]),
            json!([[4, [0]]])
        );
        assert_eq!(
            columns(&image["device_globals"], &["name", "size", "scope"]),
            json!([["_Z10in_context", 24, "context"], ["_Z8in_image", 4, "image"]])
        );
    }
}

#[test]
fn every_image_of_a_split_or_fat_executable_is_listed() {
    let split = report(&need!(sycl_app(&[], &[SPLIT])));
    let mut kernels = columns(&split["images"], &["kernels"]).as_array().unwrap().clone();
    kernels.sort_by_key(Value::to_string);
    assert_eq!(kernels, APP_KERNELS.map(|kernel| json!([[kernel]])));

    let fat = need!(fat_sycl_app(&[]));
    assert_eq!(
        columns(&report(&fat)["images"], &["target", "format", "devices"]),
        json!([["spir64_x86_64", "opencl-executable", ["x86_64"]], ["spir64", "spirv", []]])
    );
    let bytes = fs::read(&fat).unwrap();
    let native = Binary::parse(sycl::images_in_file(&bytes).unwrap()[0].binary).unwrap();
    assert_eq!(native.kernels, APP_KERNELS);

    let text = inspect(&fat, &[]).success().stdout;
    assert!(text.contains("image 1: spirv for spir64, "), "{text}");
    assert!(text.contains("    _Z8in_image, 4 bytes, device_image_scope\n"), "{text}");
}

#[test]
fn structure_version_1_is_read_and_a_later_one_is_refused() {
    let mut bytes = fs::read(need!(sycl_app(&[], &[]))).unwrap();
    let header = [2, 0, 4, 0, 0, 0, 0, 0];
    let at = 8 * bytes.chunks(8).rposition(|word| word == header).unwrap();
    bytes[at] = 1;
    let images = sycl::images_in_file(&bytes).unwrap();
    assert_eq!((images[0].version, images[0].kernels()), (1, APP_KERNELS.to_vec()));
    bytes[at] = 4;
    let error = sycl::images_in_file(&bytes).unwrap_err().to_string();
    assert_eq!(error, "only 0 of the file's 1 SYCL images are of structure version 1, 2 or 3");
}

#[test]
fn dpnps_largest_library_is_read_whole_and_summarized() {
    let files = files_under(&need!(images::site_packages("dpnp")).join("dpnp"));
    let library = files.iter().max_by_key(|file| file.metadata().unwrap().len()).unwrap();
    let bytes = fs::read(library).unwrap();
    let images = sycl::images_in_file(&bytes).unwrap();
    // The images lie one after another, each on a boundary of 16 bytes.
    let modules = bytes.chunks(16).filter(|start| start.starts_with(b"\x03\x02\x23\x07")).count();
    assert_eq!((images.len(), modules), (4642, 4642));
    for image in &images {
        assert_eq!(image.version, 3);
        assert_eq!(image.kernels(), Binary::parse(image.binary).unwrap().kernels);
    }

    let summary = inspect(library, &[]).success().stdout;
    assert!(summary.ends_with("4642 images (--full lists them)\n"), "{summary}");
    assert_eq!(summary.lines().count(), 3);
    assert!(inspect(library, &["--full"]).success().stdout.contains("image 4641: spirv"));
}

#[test]
fn what_cannot_be_inspected_is_named_with_its_cause() {
    let sandbox = Sandbox::new();
    let object = need!(sycl_app(&[], &["-r"]));
    let cut = &fs::read(need!(nvcc(FATBIN))).unwrap()[..1000];
    for (file, cause) in [
        (sandbox.path("absent"), "No such file"),
        (sandbox.path("work"), "not a regular file"),
        (sandbox.write("empty", ""), "not a device binary in a known format"),
        (sandbox.write("cut", cut), "the fat binary is cut short"),
        ("/bin/sh".into(), "an ELF file with no SYCL images"),
        (object, "an object file"),
    ] {
        let output = inspect(&file, &[]);
        assert_eq!((output.status.code(), output.stdout.as_str()), (Some(1), ""));
        let named = output.stderr.contains(file.to_str().unwrap());
        assert!(named && output.stderr.contains(cause), "{}", output.stderr);
    }
}

#[test]
fn a_name_cannot_steer_the_terminal() {
    let mut bytes = fs::read(need!(ocloc("tgllp", "zebin")).with_extension("spv")).unwrap();
    let at = bytes.windows(5).position(|name| name == b"scale").unwrap();
    bytes[at..at + 4].copy_from_slice(b"\x1b[2J");
    let sandbox = Sandbox::new();
    let text = inspect(&sandbox.write("named.spv", bytes), &[]).success().stdout;
    assert!(text.contains(r"\u{1b}[2Je") && !text.contains('\x1b'), "{text:?}");
}
