//! Makes a recipe's call as an application's would arrive, on each model of device.

use std::{
    collections::BTreeMap,
    ffi::{CString, OsStr, c_char},
    os::unix::ffi::OsStrExt,
    path::Path,
    ptr,
};

use jitcache_flow::recipe::{Recipe, Step};

use super::{
    api::{
        CONTEXT_DESCRIPTION, Constants, Destroy, Handle, Header, Loader, MODULE_DESCRIPTION,
        ModuleCreate, ModuleDescription, NATIVE, Number, PROGRAM_DESCRIPTION, ProgramDescription,
        SPIRV, SUCCESS, Status, check, function,
    },
    constants::MAX_SIZE,
    job::Call,
    logs,
    request::{BINARY, IL},
    start,
    target::Model,
};
use crate::{preload::Library, replay::DeviceFilter};

const GPU_ONLY: u32 = 1;

/// The loader's functions that only an application needs.
struct Application {
    init: unsafe extern "C" fn(u32) -> Status,
    drivers: unsafe extern "C" fn(*mut u32, *mut Handle) -> Status,
    devices: unsafe extern "C" fn(Handle, *mut u32, *mut Handle) -> Status,
    create_context: unsafe extern "C" fn(Handle, *const Number, *mut Handle) -> Status,
    destroy_context: Destroy,
    create_module: ModuleCreate,
    loader: Loader,
}

pub fn replay(recipe: &Recipe, filter: &DeviceFilter) -> Result<usize, String> {
    let names = [OsStr::from_bytes(&recipe.library), "libze_loader.so.1".as_ref()].map(Path::new);
    let application = Library::load(names)
        .and_then(Application::of)
        .ok_or("there is no Level Zero loader (libze_loader.so.1)")?;
    let mut models = application.models();
    models.retain(|model, _| filter.takes(&model.name));
    let build = |&(driver, device): &(Handle, Handle)| {
        describe(&recipe.step, |description| application.build(driver, device, description)).err()
    };
    let failures: Vec<_> = models.values().filter_map(build).collect();
    if failures.is_empty() { Ok(models.len()) } else { Err(failures.join("\n")) }
}

fn all(get: impl Fn(*mut u32, *mut Handle) -> Status) -> Vec<Handle> {
    let mut count = 0;
    get(&mut count, ptr::null_mut());
    let mut all = vec![ptr::null_mut(); count as usize];
    if count > 0 && get(&mut count, all.as_mut_ptr()) == SUCCESS { all } else { Vec::new() }
}

impl Application {
    fn of(library: Library) -> Option<Self> {
        Some(Self {
            init: function!(library, c"zeInit"),
            drivers: function!(library, c"zeDriverGet"),
            devices: function!(library, c"zeDeviceGet"),
            create_context: function!(library, c"zeContextCreate"),
            destroy_context: function!(library, c"zeContextDestroy"),
            create_module: function!(library, c"zeModuleCreate"),
            loader: Loader::of(library)?,
        })
    }

    /// A driver and a device for each model whose builds can be cached.
    fn models(&self) -> BTreeMap<Model, (Handle, Handle)> {
        start();
        let mut models = BTreeMap::new();
        // SAFETY: `all` passes an array of the stated length, and the handles are the loader's.
        unsafe {
            if (self.init)(GPU_ONLY) != SUCCESS {
                return models;
            }
            for driver in all(|count, to| (self.drivers)(count, to)) {
                for device in all(|count, to| (self.devices)(driver, count, to)) {
                    models.extend(Model::of(&self.loader, device).map(|it| (it, (driver, device))));
                }
            }
        }
        models
    }

    fn build(
        &self,
        driver: Handle,
        device: Handle,
        description: &ModuleDescription,
    ) -> Result<(), String> {
        let [mut context, mut module, mut log] = [ptr::null_mut(); 3];
        let plain = Number { header: Header::new(CONTEXT_DESCRIPTION), value: 0 };
        // SAFETY: the handles are the loader's, and each is destroyed once, after its last use.
        unsafe {
            check((self.create_context)(driver, &plain, &mut context))
                .map_err(|status| format!("zeContextCreate failed with {status:#x}"))?;
            let real = self.create_module;
            let call =
                Call { real, context, device, description, module: &mut module, log: &mut log };
            let status = (call.serve(&self.loader))
                .unwrap_or_else(|| real(context, device, description, call.module, call.log));
            let text = self.loader.text(log).unwrap_or_default();
            logs::forget(log);
            for (destroy, handle) in [
                (self.loader.destroy_log, log),
                (self.loader.destroy_module, module),
                (self.destroy_context, context),
            ] {
                if !handle.is_null() {
                    destroy(handle);
                }
            }
            check(status).map_err(|status| {
                let text = String::from_utf8_lossy(&text);
                format!("Level Zero error {status:#x}. {}", text.trim_end_matches('\0').trim())
            })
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
            header: Header::new(MODULE_DESCRIPTION),
            format: self.format,
            size: self.code.len(),
            code: self.code.as_ptr(),
            flags: pointer(&self.flags),
            constants: if self.constants.count > 0 { &self.constants } else { ptr::null() },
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
