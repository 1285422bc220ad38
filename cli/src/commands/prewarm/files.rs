//! The builds that a SYCL executable will ask for.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::env;
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use jitcache_flow::recipe::{Input, Recipe, Step};
use jitcache_image::sycl::{self, Image, Value};
use jitcache_programs::{Device, DeviceKind, Environment, Error, Plan, ProgramManager, opencl};
use memmap2::Mmap;

use super::level_zero;
use super::pool::Task;
use super::report::{Build, Outcome};
use super::worker::{self, Api};
use crate::commands::inspect;
use crate::output;

pub struct File {
    name: String,
    bytes: Mmap,
    /// Where it would look for libraries.
    folders: Vec<PathBuf>,
}

impl File {
    pub fn open(path: &Path) -> anyhow::Result<Self> {
        let (name, bytes) = (path.display().to_string(), inspect::map(path)?);
        let origin = path.canonicalize()?.with_file_name("");
        let own =
            sycl::library_folders(&bytes).unwrap_or_default().into_iter().map(
                |folder| match folder
                    .strip_prefix("$ORIGIN")
                    .or_else(|| folder.strip_prefix("${ORIGIN}"))
                {
                    Some(rest) => origin.join(rest.trim_start_matches('/')),
                    None => folder.into(),
                },
            );
        let search_path = env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
        let folders = env::split_paths(&search_path).chain(own).filter(|path| path.is_absolute());
        Ok(Self { folders: folders.collect(), name, bytes })
    }

    /// The loader that it would use. One that comes with the application knows its drivers.
    fn loader(&self, api: Api) -> OsString {
        let name = match api {
            Api::OpenCl => opencl::LOADER,
            Api::LevelZero => jitcache_drivers::level_zero::LOADER,
        };
        let found = self.folders.iter().find_map(|folder| folder.join(name).canonicalize().ok());
        found.map_or(name.into(), Into::into)
    }
}

/// One task for each image that a device would choose, largest first.
pub fn tasks<'a>(
    files: &'a [File],
    kernels: &[String],
    device: Option<&str>,
) -> anyhow::Result<Vec<Task<'a>>> {
    let manager = ProgramManager::new(Environment::from_process());
    let mut registered = Vec::new();
    for file in files {
        // A folder of libraries has some without device code.
        match sycl::images_in_file(&file.bytes) {
            Err(error @ jitcache_image::Error::NoImages) if files.len() > 1 => {
                output::warn(format_args!("{}: {error}", file.name));
            }
            images => {
                let registration = images.map_err(Into::into).and_then(|all| manager.register(all));
                registered.push((file, registration.with_context(|| file.name.clone())?));
            }
        }
    }
    ensure!(!registered.is_empty(), "none of the files has SYCL images");

    let wanted = |name: &str| kernels.is_empty() || kernels.iter().any(|text| name.contains(text));
    let (mut present, mut tasks) = (HashMap::new(), Vec::new());
    let mut any_device = false;
    for (file, registration) in &registered {
        for api in [Api::OpenCl, Api::LevelZero] {
            let loader = file.loader(api);
            let devices = present.entry(loader.clone()).or_insert_with(|| devices(api, &loader));
            for device in devices.iter().filter(|found| is_named(found, device)) {
                any_device = true;
                let plans = manager.plans(registration, device, wanted).into_iter();
                tasks.extend(
                    plans.map(|(kernels, plan)| task(file, device, &loader, &kernels, plan)),
                );
            }
        }
    }
    let labels: Vec<_> = present.values().flatten().map(label).collect();
    ensure!(!labels.is_empty(), "no OpenCL or Level Zero device here takes SPIR-V");
    ensure!(any_device, "--device matches none of: {}", labels.join("; "));
    ensure!(
        !tasks.is_empty() || kernels.is_empty(),
        "--kernel matches none: see `jitcache inspect`"
    );
    tasks.sort_by_key(|(size, _)| Reverse(*size));
    Ok(tasks.into_iter().map(|(_, task)| task).collect())
}

/// Identical devices share their entries, so one of each kind is enough.
fn devices(api: Api, loader: &OsString) -> Vec<Device> {
    let found = match worker::devices(api, loader) {
        // The system does not have this API.
        Ok(Err(_)) if Path::new(loader).is_relative() => Ok(Vec::new()),
        found => found.and_then(|loaded| loaded.map_err(anyhow::Error::msg)),
    };
    let found = found.unwrap_or_else(|error| {
        output::warn(format_args!("cannot list the devices of {}: {error:#}", loader.display()));
        Vec::new()
    });
    found.into_iter().fold(Vec::new(), |mut distinct, device| {
        distinct.extend((!distinct.contains(&device)).then_some(device));
        distinct
    })
}

/// As `sycl-ls` shows it.
fn label(device: &Device) -> String {
    let kind = match device.kind {
        DeviceKind::OpenClCpu => "opencl:cpu",
        DeviceKind::OpenClGpu => "opencl:gpu",
        DeviceKind::LevelZero => "level_zero:gpu",
        _ => "opencl:acc",
    };
    format!("{kind} {}", device.name.trim())
}

fn is_named(device: &Device, text: Option<&str>) -> bool {
    label(device).to_lowercase().contains(&text.unwrap_or_default().to_lowercase())
}

/// With the size of its images.
fn task<'a>(
    file: &File,
    device: &Device,
    loader: &OsString,
    kernels: &[&str],
    plan: Result<Plan<'a>, Error>,
) -> (usize, Task<'a>) {
    let outcome = match &plan {
        Ok(plan) => obstacle(plan).map_or(Outcome::Planned, |why| Outcome::Skipped(why.into())),
        Err(Error::NoImage { .. }) => Outcome::Skipped("no image is for this device".into()),
        Err(Error::Unsupported { what, .. }) => Outcome::Skipped(format!("it has no {what}")),
        Err(error) => Outcome::Skipped(format!("{error}; name the library that does, too")),
    };
    let size = plan.iter().flat_map(|plan| &plan.images).map(|image| image.binary.len()).sum();
    let build = Build {
        source: file.name.clone(),
        target: label(device),
        kernels: kernels.iter().map(|kernel| kernel.to_string()).collect(),
        options: plan.as_ref().ok().map(|plan| plan.options.joined()),
        outcome,
    };
    let (kind, loader) = (device.kind, loader.clone());
    let recipe = Box::new(move || {
        let mut recipe = recipe(&plan.clone()?, kind)?;
        recipe.library = loader.clone().into_vec();
        Ok(recipe)
    });
    (size, Task { build, program: file.name.clone(), device: device.name.clone(), recipe })
}

/// Why the application will not compile this image as it is.
fn obstacle(plan: &Plan<'_>) -> Option<&'static str> {
    let main = &plan.images[0];
    let libraries = main.property("devicelib req mask", "DeviceLibReqMask");
    if main.target != "spir64" {
        Some("compiled ahead of time")
    } else if libraries.is_some_and(|mask| mask != Value::Number(0)) {
        Some("links device libraries when it runs; use `jitcache run --record`")
    } else {
        None
    }
}

/// The calls that DPC++ makes.
fn recipe(plan: &Plan<'_>, kind: DeviceKind) -> anyhow::Result<Recipe> {
    let (api, before_link, extra) = match kind {
        DeviceKind::LevelZero => ("level-zero", "build", level_zero::adapter_flags()),
        _ => ("opencl", "compile", ""),
    };
    let step = |action: &str, options: String| Step {
        action: action.into(),
        options: vec![options.into()],
        ..Step::default()
    };
    let compile = |action, image: &Image<'_>, options: String| {
        let inputs = vec![Input::new("il", image.contents()?.into_owned())];
        anyhow::Ok(Step { inputs, ..step(action, options + extra) })
    };
    let Plan { images, options, .. } = plan;
    let last = match &images[..] {
        [only] => compile("build", only, options.joined())?,
        _ => {
            let steps =
                images.iter().map(|image| compile(before_link, image, options.compile.clone()));
            Step { steps: steps.collect::<Result<_, _>>()?, ..step("link", options.link.clone()) }
        }
    };
    Ok(Recipe::new(format!("{api}/{}", last.action), last))
}
