//! Makes a recipe's call as an application's would arrive, on each model of device.

use std::{
    collections::BTreeMap,
    ffi::{CString, c_char},
    path::Path,
    ptr,
};

use jitcache_drivers::{
    ffi::{Handle, check, text},
    level_zero::{
        Application, Constants, Gpu, Header, LOADER, Loader, MODULE_DESCRIPTION, ModuleCreate,
        ModuleDescription, NATIVE, PROGRAM_DESCRIPTION, ProgramDescription, SPIRV,
    },
};
use jitcache_flow::recipe::{Recipe, Step};

use super::{
    constants::MAX_SIZE,
    job::Call,
    logs,
    request::{BINARY, IL},
    target::{Model, start},
};
use crate::kit::{DeviceFilter, library_of};

pub fn replay(recipe: &Recipe, filter: &DeviceFilter) -> Result<usize, String> {
    let library = library_of(recipe, &[LOADER])?;
    let application = Application::of(&library).map_err(|error| error.to_string())?;
    let loader = Loader::of(&library).map_err(|error| error.to_string())?;
    let builder = Builder { create: application.create_module, loader, path: library.path() };
    start();
    // SAFETY: the device is this loader's.
    let with_model = |gpu: Gpu<'_>| unsafe { Model::of(&builder.loader, gpu.handle()) }.ok();
    let gpus = application.gpus().unwrap_or_default().into_iter();
    let mut models: BTreeMap<_, _> = gpus.filter_map(|gpu| Some((with_model(gpu)?, gpu))).collect();
    models.retain(|model, _| filter.takes(&model.name));
    let build = |gpu: &Gpu<'_>| {
        let run = |context| describe(&recipe.step, |it| builder.build(context, gpu.handle(), it));
        gpu.in_context(run).unwrap_or_else(|error| Err(error.to_string())).err()
    };
    let failures: Vec<_> = models.values().filter_map(build).collect();
    if failures.is_empty() { Ok(models.len()) } else { Err(failures.join("\n")) }
}

struct Builder<'a> {
    create: ModuleCreate,
    loader: Loader,
    path: &'a Path,
}

impl Builder<'_> {
    fn build(
        &self,
        context: Handle,
        device: Handle,
        description: &ModuleDescription,
    ) -> Result<(), String> {
        let ([mut module, mut log], real) = ([ptr::null_mut(); 2], self.create);
        let call = Call { real, context, device, description, module: &mut module, log: &mut log };
        // SAFETY: the handles are the loader's, and each is destroyed once, after its last use.
        unsafe {
            let status = (call.serve(&self.loader, self.path))
                .unwrap_or_else(|| real(context, device, description, call.module, call.log));
            let said = text(&self.loader.text(log).unwrap_or_default());
            logs::forget(log);
            for (destroy, handle) in
                [(self.loader.destroy_log, log), (self.loader.destroy_module, module)]
            {
                if !handle.is_null() {
                    destroy(handle);
                }
            }
            check(status).map_err(|status| format!("Level Zero error {status:#x}. {}", said.trim()))
        }
    }
}

/// A step's one input, and the memory that its descriptor points into.
struct Unit<'a> {
    format: u32,
    code: &'a [u8],
    flags: Option<CString>,
    constants: Constants,
    _arrays: (Vec<u32>, Vec<Vec<u8>>, Vec<*const u8>),
}

impl<'a> Unit<'a> {
    fn of(step: &'a Step) -> Result<Self, String> {
        let (format, input) = match &step.inputs[..] {
            [input] if input.kind == IL => (SPIRV, input),
            [input] if input.kind == BINARY => (NATIVE, input),
            _ => return Err("a Level Zero build takes one SPIR-V module or one binary".to_owned()),
        };
        let ids: Vec<_> = step.constants.iter().map(|it| it.id).collect();
        // The driver reads as many bytes as the SPIR-V says, whatever the recipe holds.
        let values: Vec<_> =
            step.constants.iter().map(|it| [&it.value[..], &[0; MAX_SIZE]].concat()).collect();
        let pointers: Vec<_> = values.iter().map(|value| value.as_ptr()).collect();
        let constants =
            Constants { count: ids.len() as u32, ids: ids.as_ptr(), values: pointers.as_ptr() };
        let (code, flags) = (&input.content[..], flags(step)?);
        Ok(Self { format, code, flags, constants, _arrays: (ids, values, pointers) })
    }

    fn description(&self) -> ModuleDescription {
        ModuleDescription {
            flags: pointer(&self.flags),
            constants: if self.constants.count > 0 { &self.constants } else { ptr::null() },
            ..ModuleDescription::new(self.format, self.code)
        }
    }
}

fn flags(step: &Step) -> Result<Option<CString>, String> {
    let flags = step.options.first().cloned().map(CString::new).transpose();
    flags.map_err(|_| "the options hold a NUL".to_owned())
}

fn pointer(flags: &Option<CString>) -> *const c_char {
    flags.as_ref().map_or(ptr::null(), |flags| flags.as_ptr())
}

/// Calls `build` with the descriptors for `step`.
fn describe(
    step: &Step,
    build: impl Fn(&ModuleDescription) -> Result<(), String>,
) -> Result<(), String> {
    if step.steps.is_empty() {
        return build(&Unit::of(step)?.description());
    }
    let units = step.steps.iter().map(Unit::of).collect::<Result<Vec<_>, _>>()?;
    let each = || units.iter().map(Unit::description);
    let (sizes, code): (Vec<_>, Vec<_>) = each().map(|it| (it.size, it.code)).unzip();
    let (options, constants): (Vec<_>, Vec<_>) = each().map(|it| (it.flags, it.constants)).unzip();
    let program = ProgramDescription {
        header: Header::new(PROGRAM_DESCRIPTION),
        count: units.len() as u32,
        sizes: sizes.as_ptr(),
        code: code.as_ptr(),
        flags: options.as_ptr(),
        constants: constants.as_ptr(),
    };
    let flags = flags(step)?;
    build(&ModuleDescription {
        header: Header { kind: MODULE_DESCRIPTION, next: (&raw const program).cast() },
        flags: pointer(&flags),
        constants: ptr::null(),
        ..units[0].description()
    })
}
