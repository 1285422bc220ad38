//! Build options from the API, the image and the environment.
//!
//! Options enter the cache's key verbatim, so these rules follow DPC++ down to its spaces.
//! Only the main image has a say, and no `sycl.conf` is read.

use jitcache_image::sycl::{Image, Value};

use crate::device::{Device, DeviceKind};

/// Compile and link options.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Options {
    pub compile: String,
    pub link: String,
}

/// DPC++'s variables that change build options.
#[derive(Clone, Debug, Default)]
pub struct Environment {
    compile: Option<String>,
    link: Option<String>,
    append_compile: Option<String>,
    append_link: Option<String>,
    warnings: bool,
}

impl Environment {
    /// This process's variables.
    pub fn from_process() -> Self {
        Self::from_variables(|name| std::env::var(name).ok())
    }

    /// The variables that `get` gives.
    pub fn from_variables(get: impl Fn(&str) -> Option<String>) -> Self {
        let level = get("SYCL_RT_WARNING_LEVEL").and_then(|level| level.trim().parse::<u32>().ok());
        Self {
            compile: get("SYCL_PROGRAM_COMPILE_OPTIONS"),
            link: get("SYCL_PROGRAM_LINK_OPTIONS"),
            append_compile: get("SYCL_PROGRAM_APPEND_COMPILE_OPTIONS"),
            append_link: get("SYCL_PROGRAM_APPEND_LINK_OPTIONS"),
            warnings: level.is_some_and(|level| level > 0),
        }
    }
}

impl Options {
    /// What `image` is built with on `device`, when `self` is what the API's caller asked for.
    pub fn resolve(&self, image: &Image<'_>, device: &Device, environment: &Environment) -> Self {
        let start = |replacement: &Option<String>, api: &String, image| {
            replacement.clone().unwrap_or_else(|| {
                let mut options = api.clone();
                append(&mut options, [image]);
                options
            })
        };
        let mut compile = start(&environment.compile, &self.compile, image.compile_options);
        let mut link = start(&environment.link, &self.link, image.link_options);

        let esimd = number(image, "isEsimdImage").is_some_and(|flag| flag != 0);
        append(&mut compile, esimd.then_some("-vc-codegen"));
        append(&mut compile, (esimd && !environment.warnings).then_some("-disable-finalizer-msg"));
        append(&mut compile, register_file(image, esimd));
        if environment.compile.is_none() {
            append(&mut compile, optimization(image, device).filter(|_| !esimd));
            compile = rewrite(&compile, device);
        }
        append(&mut compile, environment.append_compile.as_deref());
        append(&mut link, environment.append_link.as_deref());
        Self { compile, link }
    }

    /// The one string that a single image is built with.
    pub fn joined(&self) -> String {
        match self.link.as_str() {
            "" => self.compile.clone(),
            link => format!("{} {link}", self.compile),
        }
    }
}

/// Even an empty piece brings its space.
fn append<'a>(options: &mut String, pieces: impl IntoIterator<Item = &'a str>) {
    for piece in pieces {
        if !options.is_empty() {
            options.push(' ');
        }
        options.push_str(piece);
    }
}

fn number(image: &Image<'_>, name: &str) -> Option<u32> {
    match image.property("misc properties", name)? {
        Value::Number(number) => Some(number),
        Value::Bytes(_) => None,
    }
}

fn register_file(image: &Image<'_>, esimd: bool) -> Option<&'static str> {
    match (number(image, "sycl-register-alloc-mode"), number(image, "sycl-grf-size")) {
        (Some(2), _) | (None, Some(256)) if esimd => Some("-doubleGRF"),
        (Some(2), _) | (None, Some(256)) => Some("-ze-opt-large-register-file"),
        (Some(0), _) | (None, Some(0)) => Some("-ze-intel-enable-auto-large-GRF-mode"),
        _ => None,
    }
}

fn optimization(image: &Image<'_>, device: &Device) -> Option<&'static str> {
    match (number(image, "optLevel")?, device.kind) {
        (0, DeviceKind::LevelZero) => Some("-ze-opt-disable"),
        (1..=3, DeviceKind::LevelZero) => Some("-ze-opt-level=2"),
        (0, _) if device.is_opencl() => Some("-cl-opt-disable"),
        _ => None,
    }
}

/// Turns the front end's options into the backend's.
fn rewrite(options: &str, device: &Device) -> String {
    let fast = match device.is_intel_gpu() {
        true => "-igc_opts 'PartitionUnit=1,SubroutineThreshold=50000'",
        false => "",
    };
    let precise = match device.kind {
        DeviceKind::LevelZero => "-ze-fp32-correctly-rounded-divide-sqrt",
        _ if device.is_opencl() => "-cl-fp32-correctly-rounded-divide-sqrt",
        _ => "",
    };
    let options = options.replacen("-ftarget-compile-fast", fast, 1);
    let words =
        options.split(' ').map(|word| match word.split_once("-ftarget-register-alloc-mode=") {
            Some((before, value)) => match value.strip_prefix("pvc:") {
                Some(mode) if device.is_ponte_vecchio() => format!("{before} {mode} "),
                _ => before.into(),
            },
            None => word.into(),
        });
    (words.collect::<Vec<String>>().join(" "))
        .replacen("-foffload-fp32-prec-div", precise, 1)
        .replacen("-foffload-fp32-prec-sqrt", precise, 1)
}

#[cfg(test)]
mod tests {
    use jitcache_image::sycl::Property;

    use super::*;
    use crate::DeviceKind::*;

    const COMPILE: &str = "SYCL_PROGRAM_COMPILE_OPTIONS";
    const LINK: &str = "SYCL_PROGRAM_LINK_OPTIONS";
    const APPEND_COMPILE: &str = "SYCL_PROGRAM_APPEND_COMPILE_OPTIONS";
    const APPEND_LINK: &str = "SYCL_PROGRAM_APPEND_LINK_OPTIONS";
    const ESIMD: (&str, u32) = ("isEsimdImage", 1);

    type Variables<'a> = &'a [(&'a str, &'a str)];

    fn environment(variables: Variables<'_>) -> Environment {
        Environment::from_variables(|wanted| {
            variables.iter().find(|(name, _)| *name == wanted).map(|(_, value)| value.to_string())
        })
    }

    fn intel(kind: DeviceKind, device_id: u32) -> Device {
        Device { vendor_id: 0x8086, device_id, ..Device::new(kind, "") }
    }

    /// The compile options of an image with these options and `misc properties`.
    fn compile(device: &Device, options: &str, misc: &[(&str, u32)], set: Variables<'_>) -> String {
        let properties = misc.iter().map(|&(name, number)| Property {
            set: "SYCL/misc properties",
            name,
            value: Value::Number(number),
        });
        let image = Image {
            compile_options: options,
            properties: properties.collect(),
            ..Image::default()
        };
        Options::default().resolve(&image, device, &environment(set)).compile
    }

    #[test]
    fn the_three_sources_override_and_append() {
        let cases: [([&str; 4], Variables<'_>, &str); 9] = [
            (["", "", "", ""], &[], ""),
            (["-ac", "-al", "-ic", "-il"], &[], "-ac -ic -al -il"),
            (["-ac", "-al", "", ""], &[], "-ac  -al "),
            (["", "", "", "-il"], &[], " -il"),
            (["-ac", "-al", "-ic", "-il"], &[(COMPILE, "-ec")], "-ec -al -il"),
            (["-ac", "-al", "-ic", "-il"], &[(LINK, "-el")], "-ac -ic -el"),
            (["-ac", "-al", "-ic", "-il"], &[(COMPILE, ""), (LINK, "")], ""),
            (
                ["-ac", "", "-ic", ""],
                &[(APPEND_COMPILE, "-c"), (APPEND_LINK, "-l")],
                "-ac -ic -c -l",
            ),
            (["-ac", "", "-ic", ""], &[(COMPILE, "-ec"), (APPEND_COMPILE, "-c")], "-ec -c"),
        ];
        for ([compile, link, compile_options, link_options], variables, expected) in cases {
            let api = Options { compile: compile.into(), link: link.into() };
            let image = Image { compile_options, link_options, ..Image::default() };
            let options = api.resolve(&image, &Device::new(Cuda, ""), &environment(variables));
            assert_eq!(options.joined(), expected, "{api:?} {variables:?}");
        }
    }

    #[test]
    fn the_optimization_level_depends_on_the_backend() {
        for (kind, level, expected) in [
            (OpenClCpu, 0, "-cl-opt-disable"),
            (OpenClGpu, 0, "-cl-opt-disable"),
            (OpenClGpu, 2, ""),
            (LevelZero, 0, "-ze-opt-disable"),
            (LevelZero, 1, "-ze-opt-level=2"),
            (LevelZero, 3, "-ze-opt-level=2"),
            (LevelZero, 4, ""),
            (Cuda, 0, ""),
            (Hip, 0, ""),
            (NativeCpu, 0, ""),
        ] {
            let (device, misc) = (intel(kind, 0), [("optLevel", level)]);
            assert_eq!(compile(&device, "", &misc, &[]), expected, "{kind:?} -O{level}");
            assert_eq!(compile(&device, "", &misc, &[(COMPILE, "-e")]), "-e");
        }
    }

    #[test]
    fn esimd_and_register_file_options_survive_a_replacement() {
        let cases: [(&[(&str, u32)], &str); 8] = [
            (&[ESIMD, ("optLevel", 0)], " -vc-codegen -disable-finalizer-msg"),
            (&[("isEsimdImage", 0)], ""),
            (&[ESIMD, ("sycl-grf-size", 256)], " -vc-codegen -disable-finalizer-msg -doubleGRF"),
            (&[("sycl-grf-size", 256)], " -ze-opt-large-register-file"),
            (&[("sycl-grf-size", 128)], ""),
            (&[("sycl-grf-size", 0)], " -ze-intel-enable-auto-large-GRF-mode"),
            (&[("sycl-register-alloc-mode", 2)], " -ze-opt-large-register-file"),
            (&[("sycl-register-alloc-mode", 0)], " -ze-intel-enable-auto-large-GRF-mode"),
        ];
        let device = intel(LevelZero, 0);
        for (misc, added) in cases {
            assert_eq!(compile(&device, "-i", misc, &[]), format!("-i{added}"));
            assert_eq!(compile(&device, "-i", misc, &[(COMPILE, "-e")]), format!("-e{added}"));
        }
        assert_eq!(
            compile(&device, "", &[ESIMD], &[("SYCL_RT_WARNING_LEVEL", "1")]),
            "-vc-codegen"
        );
    }

    #[test]
    fn front_end_options_are_rewritten_in_place() {
        let (pvc, arc) = (intel(LevelZero, 0x0BD5), intel(OpenClGpu, 0x56A0));
        let (cpu, amd) = (intel(OpenClCpu, 0x0BD5), Device::new(OpenClGpu, ""));
        let registers = "-a -ftarget-register-alloc-mode=pvc:-mode -b";
        let fast = "-a -ftarget-compile-fast";
        for (device, options, expected) in [
            (&pvc, registers, "-a  -mode  -b"),
            (&pvc, "-ftarget-register-alloc-mode=dg2:-mode", ""),
            (&arc, registers, "-a  -b"),
            (&cpu, registers, "-a  -b"),
            (&arc, fast, "-a -igc_opts 'PartitionUnit=1,SubroutineThreshold=50000'"),
            (&cpu, fast, "-a "),
            (&amd, fast, "-a "),
            (&pvc, "-foffload-fp32-prec-div", "-ze-fp32-correctly-rounded-divide-sqrt"),
            (&cpu, "-foffload-fp32-prec-sqrt", "-cl-fp32-correctly-rounded-divide-sqrt"),
        ] {
            assert_eq!(compile(device, options, &[], &[]), expected, "{device:?}");
            assert_eq!(compile(device, "", &[], &[(COMPILE, options)]), options);
            assert_eq!(compile(device, "", &[], &[(APPEND_COMPILE, options)]), options);
        }
    }
}
